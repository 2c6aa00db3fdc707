"""Upgrades of the JSON metadata of older checkpoints. The tensors' keys have never changed."""

from typing import Any


def migrate_metadata(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the stored `fields` of a checkpoint of format `version` in the current format.

    Each step fills in the fields that the next version added, with the values that reproduce
    the older behaviour.
    """
    if version < 2:
        fields = _migrate_version_1(fields)
    if version < 3:
        fields = _migrate_version_2(fields)
    return fields


def _migrate_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    added_settings = {"unit_length": False, "class_weight": 0, "dropout": 1}
    return {**fields, "settings": added_settings | fields["settings"]}


def _migrate_version_2(fields: dict[str, Any]) -> dict[str, Any]:
    added_settings = {"edge_networks": False, "matrices": True}
    added_score_fields = {"layer_zero_accuracy": None, "gain_error": 0}
    return {
        "with_layers": True,
        **fields,
        "settings": added_settings | fields["settings"],
        "best": added_score_fields | fields["best"] if fields["best"] else None,
    }
