"""Caching frames' detections and embeddings.

Entries are keyed by a photo's content, so a renamed file is a hit and an edited one is a miss.
"""

import hashlib
import json
from dataclasses import replace

import numpy as np

from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.files import get_stat_signature
from fieldshot.runtime.detection.detections import Detections
from fieldshot.runtime.media.crops import PREPROCESSING
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.models.cache import open_cache
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.stages.batch import Batch, BatchFrame
from fieldshot.runtime.types import Detection

# Increment it when an entry's layout changes.
_ENTRY_FORMAT = 6


class FeatureCache:
    """One model's entries in the embedding cache. If not `enabled`, every lookup is a miss."""

    def __init__(self, model: ModelBundle, *, enabled: bool) -> None:
        self.enabled = enabled
        self._store = open_cache(enabled)
        self._namespace = f"{_ENTRY_FORMAT}/{model.cache_namespace}/{PREPROCESSING}"

    def get_known_digest(self, path: str) -> str | None:
        """Return the file's digest without reading it, if its stat signature is unchanged."""
        signature = get_stat_signature(path) if self.enabled else None
        digest = (
            self._store.get(_hash_key(signature.exact)) if signature and signature.exact else b""
        )
        return digest.decode() if digest else None

    def read_digest(self, frame: LoadedFrame) -> str | None:
        """Return the frame's digest by reading its file, and store it for `get_known_digest`."""
        content = frame.read_content() if self.enabled else None
        if content and content.exact_signature:
            self._store.put(_hash_key(content.exact_signature), content.digest.encode())
        return content.digest if content else None

    def load_frame(self, frame: BatchFrame, digest: str, variant: str) -> bool:
        """Set the frame's `cache_key`, and fill in its cached results. Return whether it has any.

        Args:
            variant: identifies the extractor's settings that an entry depends on.
        """
        plan = [frame.detector.get_cache_key(frame.media), frame.max_embedded, frame.require_animal]
        frame.cache_key = self._build_key(digest, f"{plan} {variant}")
        if (entry := self._store.get(frame.cache_key)) is None:
            return False
        header, payload = entry.split(b"\n", 1)
        time, background_hash, embedded_rows, rows = json.loads(header)
        records = [Detection(category, score, box and tuple(box)) for category, score, box in rows]
        detections = Detections.from_records({0: records})
        if embedded_rows:
            embeddings = np.frombuffer(payload, "<f4").reshape(len(embedded_rows), -1)
            detections = detections.set_embeddings(np.array(embedded_rows), list(embeddings))
        frame.cached_detections, frame.expected_digest = detections, digest
        frame.media = replace(frame.media, time=time)
        frame.background_hash = bytes.fromhex(background_hash)
        return True

    def save_batch(self, batch: Batch) -> Batch:
        """Store the results of the frames that were cache misses, and return `batch`."""
        if not self.enabled:
            return batch
        frame_detections = batch.detections.split_frames(len(batch.frames))
        for frame, detections in zip(batch.frames, frame_detections, strict=True):
            if frame.cache_key and frame.cached_detections is None and not frame.error:
                embedded_rows = np.flatnonzero(detections.is_embedded).tolist()
                records = detections.to_records()
                rows = [(record.category, record.confidence, record.box) for record in records]
                header = [frame.media.time, frame.background_hash.hex(), embedded_rows, rows]
                payload = np.array(detections.embedding[embedded_rows].tolist(), "<f4").tobytes()
                self._store.put(frame.cache_key, json.dumps(header).encode() + b"\n" + payload)
        return batch

    def build_crop_key(self, frame: LoadedFrame, variant: str) -> str | None:
        """Return the key of one crop's embedding, or None if the frame cannot be cached."""
        digest = frame.get_digest() if self.enabled else None
        return digest and self._build_key(digest, variant)

    def load_embedding(self, key: str | None) -> Floats | None:
        """Return the (d,) embedding under a key from `build_crop_key`, or None."""
        payload = self._store.get(key) if key else None
        return np.frombuffer(payload, "<f4") if payload else None

    def save_embedding(self, key: str | None, embedding: Floats) -> None:
        """Store a (d,) embedding under a key from `build_crop_key`."""
        if key:
            self._store.put(key, embedding.astype("<f4").tobytes())

    def _build_key(self, digest: str, variant: str) -> str:
        return _hash_key(f"{self._namespace}/{digest}/{variant}")


def _hash_key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
