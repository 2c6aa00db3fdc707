"""Fixtures that the runtime's tests share."""

import threading
from collections import Counter

import numpy as np
import pytest

from fieldshot.runtime.base import files
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.support.heads import SupportHeads


@pytest.fixture
def image_weights(model):
    """The default model's head weights for close-ups."""
    return model.encoder.head_weights


@pytest.fixture
def crop_weights(model):
    """The default model's head weights for crops around detections."""
    return model.get_cascade(is_crop=True)[0].head_weights


@pytest.fixture
def embedding_counts(model, monkeypatch):
    """The number of crops embedded by a cascade's "first" stage and by a "refinement" stage."""
    counts, lock, embed_batch = Counter(), threading.Lock(), Encoder.embed_batch

    def count_and_embed(encoder, crops, *arguments):
        with lock:
            counts["refinement" if encoder.previous else "first"] += len(crops)
        return embed_batch(encoder, crops, *arguments)

    monkeypatch.setattr(Encoder, "embed_batch", count_and_embed)
    return counts


@pytest.fixture
def forced_refinement(monkeypatch):
    """Send every query to its cascade's later stages, whatever its scores."""
    monkeypatch.setattr(
        "fieldshot.runtime.cascade.needs_refinement",
        lambda probabilities, known, thresholds: np.ones(len(known), bool),
    )
    monkeypatch.setattr(SupportHeads, "benefits_from_stage", lambda heads, encoder: True)


@pytest.fixture
def trusted_signatures(monkeypatch):
    """Trust the stat signature of a file that has only just been written."""
    monkeypatch.setattr(files, "_SETTLED_NANOSECONDS", 0)
