"""The options of an inference run."""

from dataclasses import dataclass

from fieldshot.runtime.base import defaults
from fieldshot.runtime.base.errors import FieldshotError


@dataclass(frozen=True)
class InferenceOptions:
    """The settings that predictions depend on, besides the model, support set and detection file.

    Journals and projects store the fields by name.
    """

    top_k: int = defaults.TOP_K  # how many classes `top` ranks
    min_known: float = defaults.MIN_KNOWN  # below this, the label is None; 0 always names a class
    joint: bool = False  # whether the queries of a run are classified transductively
    find: str = "auto"  # when to run the animal detector: auto, always or never
    tile: str = "auto"  # when the detector magnifies a frame in tiles: auto, always or never
    each_animal: bool = False  # whether every detected animal gets a row
    gps: bool = False  # whether rows include coordinates
    min_detection: float = defaults.MIN_DETECTION  # the minimum confidence of a detection
    video: bool = False  # whether directories' videos are included
    fps: float = defaults.FPS  # frames to classify per second of video
    smooth: float = defaults.SMOOTH_SECONDS  # the time constant for averaging a video's scores

    def __post_init__(self) -> None:
        for name, is_valid, requirement in (
            ("top_k", self.top_k >= 1, "at least 1"),
            ("tile", self.tile in defaults.TILE_MODES, "auto, always or never"),
            ("min_known", 0 <= self.min_known <= 1, "from 0 to 1"),
            ("min_detection", 0 <= self.min_detection <= 1, "from 0 to 1"),
            ("fps", 0 < self.fps <= 1000, "above 0 and at most 1000"),
            ("smooth", self.smooth >= 0, "at least 0"),
        ):
            if not is_valid:
                raise FieldshotError(f"{name} must be {requirement}, not {getattr(self, name)}")
