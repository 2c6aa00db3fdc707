"""Tests of `Classifier`."""

import inspect
import io
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
from PIL import Image

import fieldshot
from fieldshot.calib.synthetic_images import SPECIES, draw_bird
from fieldshot.runtime.base.workers import get_core_count
from tests.helpers import run_classify


def test_python_api_matches_cli(classifier, support, query):
    rows = [json.loads(json.dumps(result.to_row())) for result in classifier.classify(query)]
    assert rows == run_classify(support, query)


def test_all_input_types_give_same_prediction(classifier, query):
    path = query / "pink-wader-3.jpg"
    with Image.open(path) as image:
        inputs = [path, str(path), path.read_bytes(), image, np.asarray(image)]
        results = [*classifier.classify(inputs), *classifier.classify(np.stack([inputs[-1]] * 2))]
        results += [next(classifier.classify(photo)) for photo in inputs]
    assert len(results) == 12
    assert {(result.label, result.top) for result in results} == {("Pink Wader", results[0].top)}
    assert [result.path for result in results[:3]] == [str(path), str(path), None]


def test_classify_reads_infinite_iterable_lazily(classifier):
    counter, bird = itertools.count(), draw_bird("Pink Wader", 9)
    assert next(classifier.classify(bird for _ in counter)).label == "Pink Wader"
    assert next(counter) <= 4 * get_core_count()


def test_classify_copies_reused_buffers_and_propagates_source_errors(classifier):
    def generate_frames():
        buffer = np.empty((256, 256, 3), np.uint8)
        for label in SPECIES:
            buffer[:] = draw_bird(label, 9)
            yield buffer
        raise OSError("unplugged")

    results = classifier.classify(generate_frames())
    assert [next(results).label for _ in SPECIES] == list(SPECIES)
    with pytest.raises(OSError, match="unplugged"):
        next(results)


def test_classifier_is_thread_safe(classifier, query):
    with ThreadPoolExecutor(3) as pool:
        first_results, *other_results = pool.map(
            lambda _: list(classifier.classify(query)), range(3)
        )
    assert other_results == [first_results, first_results]


def test_enroll_accepts_in_memory_photos(model, tmp_path):
    support = {label: draw_bird(label, 0) for label in SPECIES}
    assert fieldshot.enroll(support, tmp_path / "birds") == dict.fromkeys(SPECIES, 1)
    results = fieldshot.Classifier(tmp_path / "birds").classify(
        draw_bird(label, 9) for label in SPECIES
    )
    assert [result.label for result in results] == list(SPECIES)


def test_invalid_input_has_descriptive_error(classifier, query):
    assert "must be uint8" in next(classifier.classify(np.zeros((9, 9, 3)))).error
    assert "(3, 99, 99)" in next(classifier.classify(np.zeros((3, 99, 99), np.uint8))).error
    truncated_jpeg = (query / "pink-wader-3.jpg").read_bytes()[:3000]
    assert "truncated" in next(classifier.classify(Image.open(io.BytesIO(truncated_jpeg)))).error
    with pytest.raises(fieldshot.FieldshotError, match=r"b/0 .*truncated"):
        fieldshot.Classifier({"a": query, "b": Image.open(io.BytesIO(truncated_jpeg))})
    with pytest.raises(fieldshot.FieldshotError, match="top_k"):
        classifier.classify(query, top_k=0)
    with pytest.raises(fieldshot.FieldshotError, match="'b' has no photos"):
        fieldshot.Classifier({"a": query, "b": []})


def test_public_functions_have_explicit_typed_parameters():
    exports = [getattr(fieldshot, name) for name in fieldshot.__all__]
    methods = list(vars(fieldshot.Classifier).values())
    for function in filter(inspect.isfunction, exports + methods):
        for name, parameter in inspect.signature(function).parameters.items():
            assert parameter.kind != parameter.VAR_KEYWORD, function
            assert name == "self" or parameter.annotation not in (parameter.empty, Any), function
