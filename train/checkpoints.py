"""Reading and writing checkpoints: safetensors files with JSON metadata in their header."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, check_format, write_file_atomically
from fieldshot.runtime.media.crops import PREPROCESSING
from fieldshot.runtime.models.bundle import VOCABULARY
from fieldshot.runtime.models.vocabulary import Vocabulary
from fieldshot.train.migrations import migrate_metadata
from fieldshot.train.model import FewShotModel
from fieldshot.train.settings import Settings

FORMAT_NAME = "fieldshot-checkpoint"
FORMAT_VERSION = 3

BEST_CHECKPOINT = "best.safetensors"
LAST_CHECKPOINT = "last.safetensors"  # also holds the optimizer state, for resuming

# Tensors by component ("model", "classifier", "optimizer" or "scaler"), then by key.
StateDicts = dict[str, dict[str, Tensor]]

_METADATA_KEY = "record"
# The names that differ between the code (keys) and the file (values): fields of the metadata,
# and attributes of the model's modules.
_STORED_FIELD_NAMES = {
    "data_fingerprint": "data",
    "process_count": "processes",
    "best_score": "best",
}
_STORED_ATTRIBUTE_NAMES = {
    "auxiliary_graph": "second",
    "encoder_id": "look",
    "logit_scales": "sharpness",
    "message_gate": "voice",
    "message_weights": "shares",
    "projection": "narrow",
    "scaled_log": "tenth_of_log",
    "term_weights": "strengths",
}
_FIELD_NAMES = {stored: name for name, stored in _STORED_FIELD_NAMES.items()}
_ATTRIBUTE_NAMES = {stored: name for name, stored in _STORED_ATTRIBUTE_NAMES.items()}


@dataclass(frozen=True)
class ValidationScore:
    """A model's results on the validation classes at one step. Accuracies are percentages."""

    step: int
    accuracy: float
    standard_error: float  # of the accuracy, from the number of validation photos
    loss: float
    known_cosine: float  # the cosine similarity at which `known` is 0.5
    layer_zero_accuracy: float | None  # on the same episodes; None for a head with no layers
    gain_error: float  # the standard error of the difference between the two accuracies

    @property
    def should_keep_layers(self) -> bool:
        """Whether the graph layers beat layer 0 by two standard errors, or there is no layer 0.

        A gain within the noise of a few classes does not generalize to other species.
        """
        baseline = self.layer_zero_accuracy
        return baseline is None or self.accuracy > baseline + 2 * self.gain_error


@dataclass(frozen=True)
class CheckpointMetadata:
    """The configuration and progress of the run that wrote a checkpoint."""

    settings: Settings
    semantic_tables: list[str]
    training_classes: list[str]
    validation_classes: list[str]
    data_fingerprint: str
    process_count: int
    step: int = 0
    best_score: ValidationScore | None = None  # of the step in BEST_CHECKPOINT
    peak_accuracy: float = 0
    with_layers: bool = True  # False if an exported bundle should use layer 0 alone


class Checkpoint(NamedTuple):
    """The contents of a checkpoint file."""

    metadata: CheckpointMetadata
    state_dicts: StateDicts


class TrainedModel(NamedTuple):
    """A model restored from a checkpoint, with its run's metadata and semantic tables."""

    model: FewShotModel
    metadata: CheckpointMetadata
    vocabulary: Vocabulary


def save_checkpoint(path: Path, metadata: CheckpointMetadata, state_dicts: StateDicts) -> None:
    """Write a checkpoint to `path` atomically, replacing any existing file."""
    state_dicts = _rename_attributes(state_dicts, _STORED_ATTRIBUTE_NAMES)
    tensors = {
        f"{component}/{key}": tensor.detach().cpu().contiguous()
        for component, state_dict in state_dicts.items()
        for key, tensor in state_dict.items()
    }
    fields = _rename_fields(asdict(metadata), _STORED_FIELD_NAMES)
    header = json.dumps({"format": FORMAT_NAME, "version": FORMAT_VERSION, **fields})
    with write_file_atomically(path, overwrite=True) as stream:
        stream.write(safetensors.torch.save(tensors, {_METADATA_KEY: header}))


def read_checkpoint(path: Path) -> Checkpoint:
    """Read the checkpoint file at `path`, migrating it from an older format version if needed."""
    if not path.is_file():
        raise FieldshotError(f"there is no checkpoint file at {path}")
    state_dicts: StateDicts = {}
    try:
        with safe_open(path, "pt") as stream:
            metadata = _parse_metadata(path, stream.metadata()[_METADATA_KEY])
            for stored_key in stream.keys():  # noqa: SIM118
                component, key = stored_key.split("/", 1)
                state_dicts.setdefault(component, {})[key] = stream.get_tensor(stored_key)
        return Checkpoint(metadata, _rename_attributes(state_dicts, _ATTRIBUTE_NAMES))
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FieldshotError(
            f"checkpoint {path} is damaged, or was not written by `fieldshot train` ({error})"
        ) from error


def load_trained_model(path: PathLike) -> TrainedModel:
    """Load a model in evaluation mode from a checkpoint file, or a run directory's best one."""
    checkpoint_path = Path(path) / BEST_CHECKPOINT if Path(path).is_dir() else Path(path)
    metadata, state_dicts = read_checkpoint(checkpoint_path)
    model = FewShotModel(metadata.settings)
    model.load_state_dict(state_dicts["model"])
    vocabulary = read_run_vocabulary(checkpoint_path.parent, metadata)
    return TrainedModel(model.eval(), metadata, vocabulary)


def read_run_vocabulary(run_directory: Path, metadata: CheckpointMetadata) -> Vocabulary:
    """Return the semantic tables that a run trained with, which are empty if it had none."""
    if not metadata.semantic_tables:
        return Vocabulary()
    return Vocabulary.from_bytes((run_directory / VOCABULARY).read_bytes())


def compute_space_id(model: FewShotModel) -> str:
    """Return the ID of the embedding space: a hash of the backbone's weights and preprocessing."""
    settings = model.settings
    digest = hashlib.sha256(f"{settings.backbone} {settings.image_size} {PREPROCESSING}".encode())
    if settings.unit_length:
        digest.update(b"unit")
    for tensor in model.backbone.state_dict().values():
        digest.update(tensor.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def _parse_metadata(path: Path, header: str) -> CheckpointMetadata:
    fields = json.loads(header)
    format_name, version = fields.pop("format"), fields.pop("version")
    check_format(path, format_name, version, FORMAT_NAME, FORMAT_VERSION)
    fields = _rename_fields(migrate_metadata(fields, version), _FIELD_NAMES)
    fields["settings"] = Settings(**fields["settings"])
    if fields["best_score"]:
        fields["best_score"] = ValidationScore(**fields["best_score"])
    return CheckpointMetadata(**fields)


def _rename_fields(fields: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    return {new_names.get(name, name): value for name, value in fields.items()}


def _rename_attributes(state_dicts: StateDicts, new_names: Mapping[str, str]) -> StateDicts:
    """Return `state_dicts` with the attribute names in the model's dotted keys replaced."""

    def rename_key(key: str) -> str:
        # A timm network may use any attribute name, so its keys are stored as they are.
        if key.startswith("backbone.network."):
            return key
        return ".".join(new_names.get(name, name) for name in key.split("."))

    model_state = {rename_key(key): tensor for key, tensor in state_dicts["model"].items()}
    return {**state_dicts, "model": model_state}
