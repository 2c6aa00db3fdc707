"""Upgrading the manifests of bundle versions 1 to 4, which had one field per model variant.

File names and thresholds are literals here, because they record what those versions meant.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from fieldshot.runtime.models.manifest import HeadSettings, Manifest

_CURRENT_SETTING_NAMES = {
    "sharpness": "logit_scale",
    "sure": "refine_below",
    "kept_share": "target_recall",
    "hard_loss": "hard_task_recall_drop",
    "reads_species": "uses_species_means",
}
# Version 4 omitted these at their defaults, or did not have them.
_OPTIONAL_SETTINGS = (
    "centre_prior",
    "target_recall",
    "hard_task_recall_drop",
    "low_confidence",
    "uses_species_means",
)
_EXIT_CONFIDENCE_BY_EFFORT = {"normal": 0.85, "best": 0.95}
_DETECTOR_SETTINGS = {
    "min_scene_logit": 1.5,
    "expected_scene_bias": 4.0,
    "square_image_bias": -1.5,
    "min_proposal_logit": -2.0,
    "nms_iou_threshold": 0.35,
    "nms_containment_threshold": 0.7,
    "probe_weight": 0.5,
    "max_probe_gain": 0.25,
    "max_rescored_proposals": 2,
    "accept_confidence": 0.5,
    "secondary_confidence": 0.8,
}
_HEAD_FILES = {
    "head": {
        "adapter": "adapter.onnx",
        "layers": "layers.onnx",
        "confidence_net": "priors.safetensors",
        "species_means": "species.safetensors",
        "name_prior": "looks.safetensors",
    },
    "field_head": {
        "adapter": "field-adapter.onnx",
        "layers": "field-layers.onnx",
        "confidence_net": "field-confidence.safetensors",
    },
    "best_head": {
        "adapter": "best-adapter.onnx",
        "confidence_net": "best-confidence.safetensors",
        "species_means": "best-species.safetensors",
    },
    "best_field_head": {
        "adapter": "best-field-adapter.onnx",
        "confidence_net": "best-field-confidence.safetensors",
    },
}


def upgrade_manifest(fields: Mapping[str, Any], version: int) -> Mapping[str, Any]:
    """Return the JSON `fields` of a manifest of that `version` in the current layout."""
    if version < 5:
        fields = _convert_to_stages(fields)
    if version < 6 and fields["detector"]:
        # These detectors were not trained on tiles, and have no token detector.
        settings = {**fields["detector"], "min_crowd_size": None, "tile_logit_bias": 0.0}
        fields = {**fields, "detector": settings}
    return fields


def _convert_to_stages(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    return {
        "name": fields["name"],
        "preprocessing": fields["preprocessing"],
        "stages": _list_stages(fields),
        "provenance": fields["provenance"],
        "files": fields["files"],
        "detector": _DETECTOR_SETTINGS if "finder.onnx" in fields["files"] else None,
        "precision": fields.get("precision"),
    }


def build_model_identity(manifest: Manifest) -> list[dict[str, Any]]:
    """Return the JSON value by which journals and projects recognize their model."""
    return [manifest.files, serialize_head_as_version_4(manifest.head)]


def serialize_head_as_version_4(settings: HeadSettings) -> dict[str, Any]:
    """Return `settings` as version 4 stored them, which is how journals identify their model."""
    stored_names = {current: stored for stored, current in _CURRENT_SETTING_NAMES.items()}
    return {
        stored_names.get(name, name): value
        for name, value in asdict(settings).items()
        if name not in _OPTIONAL_SETTINGS or value != getattr(HeadSettings, name)
    }


def _list_stages(fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    stages: list[dict[str, Any]] = []

    def add_stage(
        name: str, space_id: str, backbone: str, head_key: str | None, effort: str | None = None
    ) -> None:
        thresholds = effort and {
            "min_confidence": _EXIT_CONFIDENCE_BY_EFFORT[effort],
            "min_known": 0.7,
            "max_unknown": 0.1,
        }
        stages.append(
            {
                "name": name,
                "input_kind": "crop" if name.startswith("crop") else "image",
                "space_id": space_id,
                "image_size": fields["image_size" if head_key else "closer_size"],
                "backbone": backbone,
                "head": head_key and _upgrade_head(fields, head_key),
                "skip_thresholds": thresholds,
                "effort": effort,
                "logit_factor": 1 if head_key else 1.15,
            }
        )

    image_space, crop_space = fields["space"], fields.get("field_space")
    add_stage("image", image_space, "backbone.onnx", "head")
    if crop_space:
        add_stage("crop", crop_space, "field.onnx", "field_head")
    if fields.get("closer_size"):
        space_id = f"{image_space}+{fields['closer_space']}"
        add_stage("image-high-resolution", space_id, "closer.onnx", None, "normal")
    if best_space := fields.get("best_space"):
        add_stage("image-best", f"{image_space}+{best_space}", "best.onnx", "best_head", "best")
        if crop_space:
            space_id = f"{crop_space}+{best_space}"
            add_stage("crop-best", space_id, "best.onnx", "best_field_head", "best")
    return stages


def _upgrade_head(fields: Mapping[str, Any], head_key: str) -> dict[str, Any]:
    settings = {
        _CURRENT_SETTING_NAMES.get(name, name): value for name, value in fields[head_key].items()
    }
    files = {role: name for role, name in _HEAD_FILES[head_key].items() if name in fields["files"]}
    return {"settings": settings, **files}
