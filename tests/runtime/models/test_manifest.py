"""The manifest: its round trip, upgrades, validation, and its effect on inference."""

import json
import shutil
from dataclasses import replace

import pytest

import fieldshot
from fieldshot.export.default.manifest import add_best_stages, create_manifest
from fieldshot.runtime.base.errors import BundleError
from fieldshot.runtime.models.bundle import MANIFEST, open_bundle, write_bundle
from tests.helpers import REPOSITORY_ROOT, SHARED_DIRECTORY, requires_shared_data

VERSION_4_DIRECTORY = REPOSITORY_ROOT / "tests" / "stored" / "release-0.3.0" / "manifests"
REMOVED = object()


def write_edited_manifest(source_directory, directory, changes):
    """Copy a manifest with `changes`, which maps a dotted path to a value or to REMOVED."""
    fields = json.loads((source_directory / MANIFEST).read_text())
    for path, value in changes.items():
        *parent_keys, last_key = (int(key) if key.isdigit() else key for key in path.split("."))
        parent = fields
        for key in parent_keys:
            parent = parent[key]
        if value is REMOVED:
            del parent[last_key]
        else:
            parent[last_key] = value
    (directory / MANIFEST).write_text(json.dumps(fields))


@pytest.fixture
def edit_bundle(model, tmp_path):
    """A function that returns the directory of a default bundle with a changed manifest."""
    directory = shutil.copytree(model.bundle.directory, tmp_path / "bundle")

    def apply_changes(changes):
        write_edited_manifest(model.bundle.directory, directory, changes)
        return directory

    return apply_changes


def test_manifest_round_trips(model, tmp_path):
    # Unlike a new manifest, a loaded one has only JSON types in its provenance.
    manifest = add_best_stages(model.bundle.manifest)
    files = dict.fromkeys(manifest.files, b"a fake")
    written = write_bundle(tmp_path / "bundle", manifest, files).manifest
    reopened = open_bundle(tmp_path / "bundle").manifest
    assert (reopened.stages, reopened.detector) == (manifest.stages, manifest.detector)
    assert reopened == written


@pytest.mark.parametrize("name", ["default", "best"])
def test_version_4_default_manifest_upgrades_to_current_one(name, tmp_path):
    shutil.copy(VERSION_4_DIRECTORY / f"{name}.json", tmp_path / MANIFEST)
    expected = add_best_stages(create_manifest([])) if name == "best" else create_manifest([])
    # The bundle keeps the values that its own detector was tuned with.
    upgraded = open_bundle(tmp_path).manifest
    assert upgraded.stages == expected.stages
    assert upgraded.detector == replace(
        expected.detector,
        expected_scene_bias=4.0,
        probe_weight=0.5,
        max_probe_gain=0.25,
        min_crowd_size=None,
        tile_logit_bias=0,
    )


@pytest.mark.parametrize("text", ["", "{", "[]", "null", "{}"])
def test_manifest_without_required_json_is_rejected(text, tmp_path):
    (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(BundleError, match=r"manifest\.json is not a valid manifest"):
        open_bundle(tmp_path)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("stages", REMOVED, "stages"),
        ("stages", [], "first stage"),
        ("stages.0.head", None, "first stage"),
        ("stages.0.input_kind", "crop", "first stage"),
        ("stages.0.image_size", REMOVED, "image_size"),
        ("stages.0.head.settings.widths", REMOVED, "widths"),
        ("stages.2.skip_thresholds.min_known", REMOVED, "min_known"),
        ("detector.min_scene_logits", 1, "min_scene_logits"),
        ("files", {"../outside.onnx": ""}, "outside the bundle"),
        ("stages.1.head", None, "head"),
        ("stages.1.input_kind", "crops", "input_kind"),
        ("stages.0.image_size", "224", "image_size"),
        ("stages.2.skip_thresholds.min_known", "0.7", "min_known"),
        ("detector.accept_confidence", None, "accept_confidence"),
    ],
)
def test_malformed_manifest_is_rejected_with_reason(model, tmp_path, path, value, message):
    write_edited_manifest(model.bundle.directory, tmp_path, {path: value})
    with pytest.raises(BundleError, match=f"is not a valid manifest: .*{message}"):
        open_bundle(tmp_path)


def test_skip_thresholds_in_manifest_decide_refinement(
    edit_bundle, support, embedding_counts, monkeypatch
):
    monkeypatch.setattr(
        "fieldshot.runtime.support.heads.SupportHeads.benefits_from_stage",
        lambda heads, encoder: True,
    )
    photo_path = min((support / "Pink Wader").iterdir())
    next(fieldshot.Classifier(support, cache=False).classify(photo_path))
    assert not embedding_counts["refinement"]
    directory = edit_bundle({"stages.2.skip_thresholds.min_confidence": 1.1})
    next(fieldshot.Classifier(support, model=directory, cache=False).classify(photo_path))
    assert embedding_counts["refinement"] == 1


@requires_shared_data
def test_detector_settings_in_manifest_take_effect_despite_cache(edit_bundle, support):
    def classify_with(changes):
        classifier = fieldshot.Classifier(support, model=edit_bundle(changes), find="never")
        scene_path = SHARED_DIRECTORY / "formats" / "trailcam" / "african_elephants.jpg"
        return next(classifier.classify(scene_path, find="auto"))

    assert classify_with({}).count > 1
    assert classify_with({"detector.secondary_confidence": 1.1}).count == 1
    assert classify_with({"detector.min_proposal_logit": 99}).status == "empty"
    close_up_row = classify_with(
        {"detector.min_scene_logit": 999, "detector.min_colony_logit": 999}
    )
    assert close_up_row.is_classified and close_up_row.box is None
