"""Inference configurations: the model and settings with which a file was detected and embedded."""

import json
from dataclasses import dataclass

from fieldshot.store.database import Store


@dataclass(frozen=True)
class InferenceConfig:
    """All that a project's stored detections and embeddings of a file depend on."""

    space_id: str  # identifies the encoders; only embeddings of one space are comparable
    find: str
    each_animal: bool
    gps: bool
    fps: float
    min_detection: float | None  # None if every proposal was embedded
    detections_source: str | None  # identifies a detections file; None for the built-in detector
    tile: str = "auto"


def register_config(store: Store, config: InferenceConfig) -> int:
    """Return the id of a project's configuration, adding it if it is new."""
    settings: list[object] = [config.find, config.each_animal, config.gps, config.fps]
    settings += [config.min_detection, config.tile]
    values = config.space_id, json.dumps(settings), config.detections_source
    with store.transaction():
        config_id: int | None = store.fetch_scalar(
            "SELECT id FROM inference_configs "
            "WHERE space_id = ? AND settings = ? AND detections_source IS ?",
            *values,
        )
        statement = "INSERT INTO inference_configs VALUES (NULL, ?, ?, ?)"
        return config_id or store.insert_row(statement, *values)


def read_configs(store: Store) -> dict[int, InferenceConfig]:
    """Return all of a project's configurations, by id."""
    configs = {}
    query = "SELECT id, space_id, settings, detections_source FROM inference_configs"
    for config_id, space_id, settings, source in store.execute(query):
        find, each_animal, gps, fps, *optional = json.loads(settings)
        # A configuration from before an option existed counts as having its default.
        min_detection = optional[0] if optional else None
        tile = optional[1] if len(optional) > 1 else "auto"
        configs[config_id] = InferenceConfig(
            space_id, find, each_animal, gps, fps, min_detection, source, tile
        )
    return configs


def list_config_ids(store: Store, space_id: str | None = None) -> list[int]:
    """Return the ids of the configurations in one embedding space, or by default of all."""
    query = "SELECT id FROM inference_configs WHERE ?1 IS NULL OR space_id = ?1"
    return store.fetch_column(query, space_id)


def add_journal_config(store: Store) -> None:
    """Start a new configuration in a journal, so that every file has to be classified again.

    It is only an id, as a journal keeps its settings in its metadata.
    """
    store.execute("INSERT INTO inference_configs DEFAULT VALUES")


def get_latest_config_id(store: Store) -> int:
    """Return the id of the configuration that was added last. There must be one."""
    return int(store.fetch_scalar("SELECT max(id) FROM inference_configs"))
