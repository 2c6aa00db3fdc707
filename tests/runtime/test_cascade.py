"""The cascade: uncertain queries are refined by a costlier encoder, and confident ones are not."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import fieldshot
from fieldshot.export.default import pretrained
from fieldshot.export.default.manifest import add_best_stages, create_manifest
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.cascade import needs_refinement
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.support.file import read_support
from tests.helpers import SHARED_DIRECTORY, requires_shared_data, run_cli, run_failing_cli

WARBLERS = ["Cape_May_Warbler", "Prairie_Warbler", "Magnolia_Warbler", "Nashville_Warbler"]


@pytest.fixture
def warblers(tmp_path):
    """A support directory with one photo per species, and a query directory with three."""
    classes = find_classes(SHARED_DIRECTORY / "photos" / "birds-cropped")
    for label in WARBLERS:
        for directory_name, paths in (
            ("support", classes[label][:1]),
            ("query", classes[label][1:4]),
        ):
            (tmp_path / directory_name / label).mkdir(parents=True)
            for path in paths:
                shutil.copy(path, tmp_path / directory_name / label)
    return tmp_path / "support", tmp_path / "query"


def list_confidences(rows):
    """Return each row's confidence."""
    return [row.confidence for row in rows]


def test_needs_refinement_unless_confidently_classified_or_unknown():
    max_probabilities, known = np.array([0.9, 0.6, 0.99, 0.6]), np.array([0.9, 0.9, 0.5, 0.01])
    probabilities = np.stack([max_probabilities, 1 - max_probabilities], axis=1)
    manifest = add_best_stages(create_manifest([]))
    normal, best = (
        manifest.select_stages("image", effort)[-1].skip_thresholds for effort in ("normal", "best")
    )
    assert needs_refinement(probabilities, known, normal).tolist() == [False, True, True, False]
    assert needs_refinement(probabilities, known, best).tolist() == [True, True, True, False]


def test_confident_queries_use_only_first_stage(support, embedding_counts):
    rows = list(fieldshot.Classifier(support, cache=False).classify(support))
    assert embedding_counts == {"first": 2 * len(rows)}


@requires_shared_data
def test_only_uncertain_queries_are_refined_in_any_batch(warblers, embedding_counts):
    classifier, query_directory = fieldshot.Classifier(warblers[0], cache=False), warblers[1]
    assert not embedding_counts["refinement"]
    rows = list(classifier.classify(query_directory))
    assert len(WARBLERS) < embedding_counts["refinement"] < len(WARBLERS) + len(rows)
    assert embedding_counts["first"] == len(WARBLERS) + len(rows)
    streamed_rows = classifier.classify(row.path for row in rows)
    assert list(streamed_rows) == rows


@requires_shared_data
def test_support_file_and_cache_store_refined_embeddings(warblers, embedding_counts, tmp_path):
    support_directory, query_directory = warblers
    expected = list(fieldshot.Classifier(support_directory).classify(query_directory))
    assert (
        fieldshot.enroll(support_directory, tmp_path / "birds.fieldshot").review().best_would_help
    )
    shutil.rmtree(support_directory)
    embedding_counts.clear()
    assert (
        list(fieldshot.Classifier(tmp_path / "birds.fieldshot").classify(query_directory))
        == expected
    )
    assert not embedding_counts


@requires_shared_data
def test_deleted_examples_log_one_warning_and_job_continues(warblers, caplog):
    classifier = fieldshot.Classifier(warblers[0], cache=False)
    shutil.rmtree(warblers[0])
    rows = list(classifier.classify(warblers[1]))
    assert sum(row.top[0].label in row.path for row in rows) >= 8
    assert caplog.text.count("not embedded for refinement") == 1


@requires_shared_data
def test_project_refines_uncertain_queries(warblers, embedding_counts, tmp_path):
    fieldshot.Project(tmp_path / "season.db").classify(
        warblers[1], support=warblers[0], cache=False
    )
    assert len(WARBLERS) < embedding_counts["refinement"] < len(WARBLERS) + 12


def test_normal_effort_downloads_no_larger_backbone(support, query, monkeypatch):
    monkeypatch.setattr(pretrained, "hf_hub_download", None)
    assert not resolve_model(None, "cpu").bundle.manifest.supports_effort("best")
    assert all(row.label for row in fieldshot.Classifier(support).classify(query))


def test_unsupported_effort_is_rejected_before_job_starts(small_bundles, support, query, tmp_path):
    arguments = "classify", "--support", support, "--query", query, "--effort", "best"
    assert "export --effort best" in run_failing_cli(*arguments, "--model", small_bundles["esmc"])
    with pytest.raises(fieldshot.FieldshotError, match="normal, best"):
        fieldshot.Classifier(support, effort="most")


@requires_shared_data
@pytest.mark.slow
def test_best_effort_in_runs_projects_search_and_offline_bundle(warblers, tmp_path, caplog):
    (support_directory, query_directory), support_file = warblers, tmp_path / "birds.fieldshot"
    scene_path = SHARED_DIRECTORY / "formats" / "trailcam" / "ocelot.jpg"
    normal_rows = list(fieldshot.Classifier(support_directory).classify(query_directory))
    enrollment = fieldshot.enroll(support_directory, support_file, effort="best")
    assert not enrollment.review().best_would_help
    shapes = {
        embeddings[0].shape for embeddings in read_support(support_file).extra_embeddings.values()
    }
    assert shapes == {(768 + 1280,)}
    classifier = fieldshot.Classifier(support_file, effort="best")
    best_rows = list(classifier.classify(query_directory))
    assert list_confidences(best_rows) != list_confidences(normal_rows)
    # The examples are classified confidently, so they keep the first stage's scores.
    assert list(classifier.classify(support_directory)) == list(
        fieldshot.Classifier(support_file).classify(support_directory)
    )
    assert sum(row.top[0].label in row.path for row in best_rows) >= 9
    assert next(classifier.classify(scene_path)).box
    assert len(list(classifier.classify([query_directory, scene_path], joint=True))) == 13

    classifier.write(query_directory, tmp_path / "rows.csv")
    with pytest.raises(fieldshot.FieldshotError, match="effort was not the same"):
        fieldshot.Classifier(support_file).write(
            query_directory, tmp_path / "rows.csv", resume=True
        )

    project = fieldshot.Project(tmp_path / "season.db")
    project.classify([query_directory, scene_path], support=support_file, effort="best")
    project.label({str(scene_path): "Ocelot"})
    assert project.classify().classes["Ocelot"] == 1
    with closing(sqlite3.connect(project.path)) as database:
        sizes = database.execute("SELECT DISTINCT length(vector) / 2 FROM embeddings").fetchall()
    assert sorted(sizes) == [(768,), (2048,)]
    for scope in ({"project": project.path}, {"queries": query_directory, "effort": "best"}):
        assert WARBLERS[0] in fieldshot.search(support_directory / WARBLERS[0], **scope)[0].path

    project.classify(effort="normal")
    assert "13 photo(s) keep the answers of another model or effort" in caplog.text

    bundle = fieldshot.export_model(tmp_path / "model", effort="best")
    arguments = ["--support", support_file, "--query", query_directory]
    arguments += ["--effort", "best", "--format", "jsonl"]
    offline = {"HF_HUB_OFFLINE": 1, "HF_HOME": tmp_path, "FIELDSHOT_CACHE": tmp_path / "cache"}
    lines = run_cli("classify", *arguments, "--model", bundle, **offline).stdout.splitlines()
    assert [json.loads(line)["confidence"] for line in lines] == pytest.approx(
        list_confidences(best_rows), abs=0.02
    )
