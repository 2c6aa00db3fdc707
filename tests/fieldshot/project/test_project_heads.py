"""Fitting a project's heads to labelled examples and a support set, with the real model."""

from functools import cache

import numpy as np
import pytest

from fieldshot.calib.synthetic_images import draw_bird
from fieldshot.project.heads import ProjectHeads
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.support.enrollment import embed_support
from fieldshot.runtime.support.heads import SupportHeads
from fieldshot.runtime.support.listing import list_support
from fieldshot.store.queries.examples import LabelledExample

WADER = "Pink Wader"
LONGTAIL = "Blue Longtail"
CROW = "Red-capped Crow"
DUCKLING = "Yellow Duckling"
BOX = (0.1, 0.1, 0.5, 0.5)


@pytest.fixture(scope="module")
def embed(model):
    """A function that embeds a synthetic image as a close-up, or with a `box` as a crop."""

    @cache
    def embed_image(species, seed, box=None):
        encoder = model.get_comparison_encoder(is_crop=box is not None)
        image = draw_bird(species, seed).resize((encoder.image_size,) * 2)
        return encoder.embed_batch(np.asarray(image)[None])[0]

    return embed_image


def create_heads(model, labels, examples=(), *, support=None, support_labels=(), unlabelled=None):
    support_heads = None
    if support:
        embedder = Embedder.create(model, cache=False)
        embedded = embed_support(list_support(support), embedder, None, progress=False)
        support_heads = SupportHeads(embedded, embedder, None)
    return ProjectHeads(
        model, support_heads, support_labels, examples, labels, {}, unlabelled or {}
    )


def make_example(media_id, label, embedding, box=None):
    return LabelledExample(
        label=label,
        detection_id=media_id,
        media_id=media_id,
        burst_id=media_id,
        absolute_path=f"/{media_id}.jpg",
        frame_number=None,
        box=box,
        embedding=embedding,
    )


def make_examples(embed, species_by_label, box=None):
    """Return two examples for each label, with media ids counted from 1."""
    pairs = [(label, seed) for label in species_by_label for seed in (1, 2)]
    return [
        make_example(media_id, label, embed(species_by_label[label], seed, box), box)
        for media_id, (label, seed) in enumerate(pairs, 1)
    ]


def embed_queries(embed, *species, box=None):
    return np.stack([embed(name, 9, box) for name in species])


@pytest.mark.parametrize(("labels", "expected"), [([], [1.0]), (["a", "b"], [0.5, 0.5])])
def test_scores_without_examples_are_uniform_and_unknown(model, embed, labels, expected):
    heads = create_heads(model, labels)
    scores = heads.predict_scores(model.encoder, embed_queries(embed, WADER))
    assert (scores.probabilities.tolist(), scores.known.tolist()) == ([expected], [0])
    assert heads.get_example_embeddings(model.encoder) is None
    assert heads.find_nearest_examples(model.encoder, embed(WADER, 9), "a", 3) == []


def test_class_without_examples_gets_zero_probability(model, embed):
    examples = make_examples(embed, {"c": WADER, "a": LONGTAIL})
    heads = create_heads(model, ["a", "b", "c"], examples)
    scores = heads.predict_scores(model.encoder, embed_queries(embed, WADER, LONGTAIL))
    assert scores.probabilities.argmax(axis=1).tolist() == [2, 0]
    assert scores.probabilities[:, 1].tolist() == [0, 0]
    assert scores.probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_single_class_is_separated_by_known(model, embed):
    heads = create_heads(model, ["a"], make_examples(embed, {"a": WADER}))
    scores = heads.predict_scores(model.encoder, embed_queries(embed, WADER, CROW))
    assert scores.probabilities.tolist() == [[1], [1]]
    assert scores.known[0] > 0.5 > scores.known[1]


def test_negative_examples_lower_known(model, embed):
    labels, classes = ["a", "b"], {"a": WADER, "b": LONGTAIL}
    queries = embed_queries(embed, WADER, CROW)
    without_negatives, with_negatives = (
        create_heads(model, labels, make_examples(embed, species)).predict_scores(
            model.encoder, queries
        )
        for species in (classes, classes | {None: CROW})
    )
    assert with_negatives.known[1] < min(0.05, without_negatives.known[1] / 2)
    assert with_negatives.known[0] > 0.5


def test_negative_examples_alone_fit_no_head(model, embed):
    heads = create_heads(model, [], make_examples(embed, {None: CROW}))
    assert heads.predict_scores(model.encoder, embed_queries(embed, CROW)).known.tolist() == [0]


def test_close_ups_and_crops_have_separate_heads(model, embed):
    crop_encoder = model.get_comparison_encoder(is_crop=True)
    heads = create_heads(model, ["a", "b"], make_examples(embed, {"a": WADER, "b": CROW}, BOX))
    crop_scores = heads.predict_scores(crop_encoder, embed_queries(embed, WADER, CROW, box=BOX))
    assert crop_scores.probabilities.argmax(axis=1).tolist() == [0, 1]
    assert heads.predict_scores(model.encoder, embed_queries(embed, WADER)).known.tolist() == [0]


def test_unlabelled_embeddings_change_probabilities_but_not_known(model, embed):
    examples = make_examples(embed, {"a": WADER, "b": LONGTAIL})
    queries = embed_queries(embed, CROW, DUCKLING)
    unlabelled = {True: np.stack([embed(name, 3) for name in (WADER, LONGTAIL, CROW, DUCKLING)])}
    inductive, transductive = (
        create_heads(model, ["a", "b"], examples, unlabelled=sample).predict_scores(
            model.encoder, queries
        )
        for sample in (None, unlabelled)
    )
    assert np.abs(transductive.probabilities - inductive.probabilities).max() > 1e-4
    assert transductive.known == pytest.approx(inductive.known)


def test_support_classes_are_renamed_and_combined_with_labelled_examples(model, embed):
    support = {"first": [draw_bird(WADER, 1)], "second": [draw_bird(LONGTAIL, 1)]}
    examples = make_examples(embed, {"crow": CROW})
    heads = create_heads(
        model, ["merged", "crow"], examples, support=support, support_labels=["merged", "merged"]
    )
    scores = heads.predict_scores(model.encoder, embed_queries(embed, WADER, LONGTAIL, CROW))
    assert scores.probabilities.argmax(axis=1).tolist() == [0, 0, 1]
    # A support photo is identified by its index in the support set.
    assert heads.find_nearest_examples(model.encoder, embed(LONGTAIL, 9), "merged", 5) == [1, 0]


def test_find_nearest_examples_ranks_one_class_by_similarity(model, embed):
    heads = create_heads(model, ["a", "b"], make_examples(embed, {"a": WADER, "b": CROW}))
    nearest = heads.find_nearest_examples(model.encoder, embed(CROW, 2), "b", 5)
    assert [example.media_id for example in nearest] == [4, 3]
    assert len(heads.find_nearest_examples(model.encoder, embed(CROW, 2), "a", 1)) == 1
    assert heads.find_nearest_examples(model.encoder, embed(CROW, 2), "missing", 1) == []
    norms = np.linalg.norm(heads.get_example_embeddings(model.encoder), axis=1)
    assert norms == pytest.approx([1] * 4, abs=1e-5)
