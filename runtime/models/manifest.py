"""The manifest: a bundle's description of its encoders, heads, detector and thresholds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar, get_args

# What an encoder embeds: a whole close-up, or a crop around a detection.
InputKind = Literal["image", "crop"]
Record = TypeVar("Record")


@dataclass(frozen=True)
class HeadSettings:
    """A head's priors, which apply until it is tuned to a support set."""

    widths: list[int]  # the embedding's columns from each backbone
    weightings: list[list[float]]  # candidate weights of the backbones, the likeliest first
    logit_scale: float  # the inverse temperature
    known_cosine: float  # the cosine to the nearest class at which `known` is 0.5
    whiten: bool = True
    joint: bool = False  # whether the graph layers pass messages between queries
    refine_below: float = 1  # the graph layers are skipped where layer 0's confidence is higher
    centre_prior: float = 0  # see `fit_metric`
    target_recall: float = 0.95  # the fraction of enrolled classes' photos with `known` >= 0.5
    hard_task_recall_drop: float = 0  # how much lower that is where many photos are uncertain
    low_confidence: float = 0.85  # a held-out example below this counts as uncertain
    uses_species_means: bool = False  # whether the confidence network has related-species features


@dataclass(frozen=True)
class HeadSpec:
    """A head's settings, and the names of its optional files in the bundle."""

    settings: HeadSettings
    adapter: str | None = None
    layers: str | None = None
    confidence_net: str | None = None
    species_means: str | None = None
    name_prior: str | None = None


@dataclass(frozen=True)
class ExitThresholds:
    """The scores at which a query keeps the previous stage's result and skips a stage."""

    # It exits as classified if it reaches both of these,
    min_confidence: float
    min_known: float
    # or as out of distribution if its `known` is at most this.
    max_unknown: float


@dataclass(frozen=True)
class StageSpec:
    """One encoder of a cascade."""

    name: str
    input_kind: InputKind
    space_id: str  # embeddings are comparable exactly when this is equal
    image_size: int
    backbone: str  # the graph's file name
    # None if it shares the previous stage's head, because their embeddings are comparable.
    head: HeadSpec | None
    skip_thresholds: ExitThresholds | None = None  # None for a cascade's first stage
    effort: str | None = None  # the only effort that uses it, or None for all
    # Sharpens the probabilities of a shared head, which was calibrated on a less accurate stage.
    logit_factor: float = 1


@dataclass(frozen=True)
class DetectorSettings:
    """The thresholds that were tuned to a detector's weights. Defaults suit the shipped ones."""

    # The scene classifier's logit must exceed this, so that an ambiguous photo is taken whole.
    min_scene_logit: float = 1.5
    # These are added to that logit where scenes are expected, and for a nearly square photo.
    expected_scene_bias: float = 3.5
    square_image_bias: float = -1.5
    min_proposal_logit: float = -2.0
    # A box is suppressed by a better one with this IoU, or if this fraction of either is shared.
    nms_iou_threshold: float = 0.35
    nms_containment_threshold: float = 0.7
    # The weight of the rescorer's logit against the detector's, and the most that it tends to add.
    probe_weight: float = 0.15
    max_probe_gain: float = 0.2
    max_rescored_proposals: int = 2  # per frame
    # Rescoring stops at the first animal that reaches this confidence.
    accept_confidence: float = 0.5
    # A detection beside the main one needs this confidence to be counted.
    secondary_confidence: float = 0.8
    # A frame whose highest logit is in this range also goes through the token detector, whose
    # logits then have this weight in their average with the detector's.
    min_uncertain_logit: float = -1.5
    max_uncertain_logit: float = 0.25
    token_weight: float = 0.55
    # A frame with this many expected small subjects is tiled. With None, only on request.
    min_crowd_size: float | None = 1.2
    # Added to the logits of tiles, because one more animal is likelier in a crowd.
    tile_logit_bias: float = 0.6
    # Above this logit of the scene classifier, an apparent close-up is searched for a crowd.
    min_colony_logit: float = -1.5


@dataclass(frozen=True)
class Manifest:
    """The contents of `manifest.json`."""

    name: str
    preprocessing: str
    stages: tuple[StageSpec, ...]  # cheapest first; the first is the primary image encoder
    provenance: dict[str, object]
    files: dict[str, str]  # the SHA-256 of each file, by name
    detector: DetectorSettings | None = None  # None if the bundle has no detector
    precision: str | None = None  # as requested at export

    @property
    def space_id(self) -> str:
        """The embedding space of the primary encoder."""
        return self.stages[0].space_id

    @property
    def image_size(self) -> int:
        """The side of the primary encoder's square input, in pixels."""
        return self.stages[0].image_size

    @property
    def head(self) -> HeadSettings:
        """The settings of the primary encoder's head."""
        assert self.stages[0].head
        return self.stages[0].head.settings

    def supports_effort(self, effort: str) -> bool:
        """Return whether the bundle can run at `effort`. Every bundle supports "normal"."""
        return effort == "normal" or any(stage.effort == effort for stage in self.stages)

    def select_stages(self, input_kind: InputKind, effort: str) -> list[StageSpec]:
        """Return the cascade for one kind of input at `effort`, cheapest first."""
        return [
            stage
            for stage in self.stages
            if stage.input_kind == input_kind and stage.effort in (None, effort)
        ]

    def replace_head(self, stage_name: str, **changes: Any) -> "Manifest":
        """Return a copy in which the named stage's `HeadSpec` has these fields changed."""
        stages = (
            replace(stage, head=replace(stage.head, **changes))
            if stage.name == stage_name and stage.head
            else stage
            for stage in self.stages
        )
        return replace(self, stages=tuple(stages))


def parse_manifest(fields: Mapping[str, Any]) -> Manifest:
    """Build a manifest from current-version JSON. Raises KeyError, TypeError or ValueError."""
    stages = tuple(map(_parse_stage, fields["stages"]))
    if not stages or stages[0].input_kind != "image" or stages[0].head is None:
        raise ValueError("its first stage must be an image encoder with a head")
    first_crop_stage = next((stage for stage in stages if stage.input_kind == "crop"), None)
    if first_crop_stage and first_crop_stage.head is None:
        raise ValueError("its first crop stage must have a head")
    detector = fields["detector"] and _parse_record(DetectorSettings, fields["detector"])
    return Manifest(**{**fields, "stages": stages, "detector": detector})


def _parse_stage(fields: Mapping[str, Any]) -> StageSpec:
    if fields["input_kind"] not in get_args(InputKind):
        raise ValueError(f"input_kind must be image or crop, not {fields['input_kind']!r}")
    head, thresholds = fields["head"], fields["skip_thresholds"]
    if head:
        head = HeadSpec(**{**head, "settings": _parse_record(HeadSettings, head["settings"])})
    thresholds = thresholds and _parse_record(ExitThresholds, thresholds)
    return _parse_record(StageSpec, {**fields, "head": head, "skip_thresholds": thresholds})


def _parse_record(record_type: type[Record], fields: Mapping[str, Any]) -> Record:
    """Build a dataclass from JSON `fields`, checking those that must be numbers."""
    for name, annotation in record_type.__annotations__.items():
        if annotation in (int, float) and not isinstance(fields.get(name, 0), int | annotation):
            raise TypeError(f"{name} must be a number, not {fields[name]!r}")
    return record_type(**fields)
