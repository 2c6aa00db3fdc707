"""Immutable data types shared by the pipeline stages: media, detections and predictions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.taxonomy.cells import TAXON_FIELDS
from fieldshot.runtime.taxonomy.matching import match_name, match_scientific_name
from fieldshot.runtime.taxonomy.rollup import roll_up_taxon
from fieldshot.runtime.taxonomy.table import Rank, Taxon

if TYPE_CHECKING:
    from PIL import Image

# (left, top, width, height), as fractions of the upright image's width and height.
Box = tuple[float, float, float, float]
FULL_FRAME_BOX: Box = (0.0, 0.0, 1.0, 1.0)
BOX_COLUMNS = ("left", "top", "width", "height")
Category = Literal["animal", "person", "vehicle"]
Status = Literal["named", "unknown", "empty", "person", "vehicle", "error"]

# Display text of each status that has no label, for tables, directory names and reports.
PLACEHOLDERS: dict[Status, str] = {
    "unknown": "(none of these)",
    "empty": "(no animal)",
    "person": "(person)",
    "vehicle": "(vehicle)",
    "error": "(unreadable)",
}
PLACEHOLDER_STATUSES: dict[str, Status] = {text: status for status, text in PLACEHOLDERS.items()}
# The key of `Prediction.counts` for the animals that have no label.
UNNAMED = PLACEHOLDERS["unknown"]

# Fields of `Prediction` that a row includes even when they are None.
_REQUIRED_ROW_FIELDS = frozenset({"path", "label", "confidence", "known", "top", "error"})


@dataclass(frozen=True)
class Media:
    """The identity of a photo or video frame, with its capture time and GPS position."""

    path: str | None  # None for an in-memory image
    time: str | None = None  # capture time in ISO 8601, on the camera's clock
    frame: int | None = None  # 0-based frame index in a video
    seconds: float | None = None  # offset from the start of the video
    frame_rate: float | None = None
    latitude: float | None = None
    longitude: float | None = None


@dataclass(frozen=True)
class UnreadableMedia:
    """A photo, or the remainder of a video, that cannot be read, with the error message."""

    media: Media
    error: str


@dataclass(frozen=True)
class Detection:
    """One detected object. Every object that is to be classified has the category "animal"."""

    category: Category
    confidence: float
    box: Box | None  # None if the detection is the whole image
    # These are set in a prediction's `detections`, for an animal that is named.
    label: str | None = None
    label_confidence: float | None = None


@dataclass(frozen=True)
class Candidate:
    """A class label with its predicted probability."""

    label: str
    confidence: float


@dataclass(frozen=True)
class Prediction:
    """One classification result. Its fields, in order, are those of a `--format jsonl` row."""

    path: str | None  # None for an in-memory image
    label: str | None = None  # set when the status is "named"
    confidence: float | None = None  # top-1 probability, given that the class is in the support set
    known: float | None = None  # in-distribution score from 0 to 1
    top: tuple[Candidate, ...] = ()  # in descending confidence
    error: str | None = None
    status: Status = field(kw_only=True)
    # A row omits the remaining fields when they are None.
    count: int | None = None  # number of animals, people or vehicles that the row represents
    # The row's animals by label, or UNNAMED. `outcome` comes first.
    counts: Mapping[str, int] | None = field(default=None, hash=False)
    box: Box | None = None
    detections: tuple[Detection, ...] | None = None  # all detections in the frame
    # Copied from `Media`.
    time: str | None = None
    frame: int | None = None
    seconds: float | None = None
    frame_rate: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    # Set only in a project.
    id: str | None = None
    station: str | None = None
    burst: int | None = None
    verified: bool | None = None  # whether a person supplied the label

    @property
    def outcome(self) -> str:
        """The label, or the status's placeholder text if there is no label."""
        return PLACEHOLDERS[self.status] if self.label is None else self.label

    @property
    def is_classified(self) -> bool:
        """Whether an animal was scored against the classes, with or without a match."""
        return self.status in ("named", "unknown")

    @property
    def scientific_name(self) -> str | None:
        """The scientific name that the label matches in the species table."""
        return None if self.label is None else match_scientific_name(self.label)

    @property
    def taxon(self) -> str | None:
        """The scientific name of the finest taxon that the prediction is confident of."""
        taxon = self._find_confident_taxon()
        return None if taxon is None else taxon.scientific_name

    @property
    def taxon_rank(self) -> Rank | None:
        """The rank of `taxon`."""
        taxon = self._find_confident_taxon()
        return None if taxon is None else taxon.rank

    def get_taxon_fields(self) -> dict[str, str]:
        """Return those of the TAXON_FIELDS that are not None, by name."""
        fields = {"scientific_name": name} if (name := self.scientific_name) else {}
        if taxon := self._find_confident_taxon():
            fields |= {"taxon": taxon.scientific_name, "taxon_rank": taxon.rank}
        return fields

    def _find_confident_taxon(self) -> Taxon | None:
        if self.verified:
            return None if self.label is None else match_name(self.label)
        if not self.top or self.known is None:
            return None
        return roll_up_taxon([(item.label, item.confidence) for item in self.top], self.known)

    def picture(self) -> "Image.Image":
        """Return the video frame of a prediction from `watch(..., pictures=True)`."""
        raise FieldshotError("picture() is available only for rows of watch(..., pictures=True)")

    def to_row(self) -> dict[str, Any]:
        """Return the JSON-serializable result row, without the optional fields that are None."""
        row = {
            name: value
            for name, value in vars(self).items()
            if value is not None or name in _REQUIRED_ROW_FIELDS
        }
        row["top"] = [vars(candidate).copy() for candidate in self.top]
        if self.detections:
            row["detections"] = [vars(detection).copy() for detection in self.detections]
        return row | self.get_taxon_fields()

    @staticmethod
    def from_row(row: dict[str, Any]) -> "Prediction":
        """Build a prediction from a `to_row` dictionary, inferring a missing "status"."""
        detections = tuple(
            Detection(**{**detection, "box": tuple(detection["box"])})
            for detection in row.get("detections", ())
        )
        parsed_fields = {
            "top": tuple(Candidate(**candidate) for candidate in row["top"]),
            "box": row.get("box") and tuple(row["box"]),
            "detections": detections or None,
            "status": row["status"] if "status" in row else _infer_status(row),
        }
        stored_fields = {name: value for name, value in row.items() if name not in TAXON_FIELDS}
        return Prediction(**{**stored_fields, **parsed_fields})


@dataclass(frozen=True)
class Match:
    """A photo's similarity to the example photos. Its fields are those of a `search` row."""

    path: str
    score: float | None  # from -1 (no animal) to 1; None if the file is unreadable
    box: Box | None = None  # box of the most similar animal
    frame: int | None = None  # index of the video frame with that animal
    error: str | None = None
    id: str | None = None  # set only in a project


def split_by_species(row: Prediction) -> list[Prediction]:
    """Return one prediction for each outcome in `row.counts`, or `[row]` if it has at most one.

    The first has `row`'s own scores and box. Each other one has the box and the confidence of its
    first detection, if it has one, and no `known`.
    """
    if not row.counts or len(row.counts) == 1:
        return [row]
    parts = []
    for outcome, count in row.counts.items():
        part = replace(row, count=count, counts={outcome: count})
        parts.append(part if outcome == row.outcome else _replace_outcome(part, outcome))
    return parts


def split_rows_by_species(rows: Iterable[Prediction]) -> list[Prediction]:
    """Return the results of `split_by_species` for all `rows`, in order."""
    return [part for row in rows for part in split_by_species(row)]


def _replace_outcome(row: Prediction, outcome: str) -> Prediction:
    """Return `row` for the animals among its `detections` that have another `outcome`."""
    label = None if outcome == UNNAMED else outcome
    animals = [
        detection
        for detection in row.detections or ()
        if detection.category == "animal" and detection.label == label
    ]
    confidence = animals[0].label_confidence if animals else None
    if row.verified and label is not None:
        confidence = 1.0
    return replace(
        row,
        label=label,
        status="unknown" if label is None else "named",
        confidence=confidence,
        known=None,
        top=() if label is None or confidence is None else (Candidate(label, confidence),),
        box=animals[0].box if animals else None,
    )


def get_category(label: str) -> Category:
    """Return "person" or "vehicle" if `label` is that word, and "animal" otherwise."""
    return "person" if label == "person" else "vehicle" if label == "vehicle" else "animal"


def round_probability(probability: float) -> float:
    """Round `probability` to six significant digits, the precision of result rows."""
    return float(f"{probability:.6g}")


def _infer_status(row: dict[str, Any]) -> Status:
    if row["label"] is not None:
        return "named"
    if row["error"] is not None:
        return "error"
    return "empty" if row["known"] is None else "unknown"
