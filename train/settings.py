"""The architecture and hyperparameters of a training run, which every checkpoint stores."""

from dataclasses import dataclass

from fieldshot.runtime.base.defaults import TRAINING_CHOICES
from fieldshot.runtime.base.errors import FieldshotError

# The default model's encoders, for close-ups and for crops of animals. Both are always frozen.
DEFAULT_CROP_BACKBONE = "default-field"
DEFAULT_BACKBONES = ("default", DEFAULT_CROP_BACKBONE)

_UNTRAINED_BACKBONES = ("convnet", "resnet12", "eca-resnet12")

_VALID_RANGES = {
    "width": (8, 512),
    "image_size": (24, 1024),
    "layers": (0, 12),
    "point_weight": (0, 1),
    "class_weight": (0, 100),
    "dropout": (0, 1),
    "steps": (0, 10**8),
    "way": (2, 200),
    "shot": (1, 100),
    "queries": (1, 5000),
    "episodes": (1, 1024),
    "learning_rate": (0, 1),
    "weight_decay": (0, 1),
    "decay": (0, 1),
    "decay_every": (0, 10**8),
    "validation_share": (0, 0.9),
    "validate_every": (1, 10**8),
    "seed": (0, 2**32 - 1),
}


@dataclass(frozen=True)
class Settings:
    """The validated settings of a run. Each field is an option of `fieldshot train`.

    `runs.configuration.resolve_settings` overrides some of these defaults for a new run.
    """

    method: str = "wpgn"
    backbone: str = "convnet"
    width: int = 64  # channels of a ConvNet's first block
    attention: str = "none"  # a ConvNet's attention placement
    frozen: bool = False
    image_size: int = 84
    unit_length: bool = False  # whether embeddings are L2-normalized
    layers: int = 5
    distance: str = "mahalanobis"
    activation: str = "frelu"
    words: str = "real"
    point_weight: float = 0.9
    metric_start: bool = True
    edge_networks: bool = False
    matrices: bool = True  # if False, layers only take weighted sums of full-width nodes
    joint: bool = False

    steps: int = 2000
    way: int = 10
    shot: int = 5
    queries: int = 20  # in an episode of the full way and shot
    episodes: int = 1  # per step and process
    fixed_episodes: bool = False  # always the full way and shot, with balanced queries
    class_weight: float = 0  # of the auxiliary loss over all training classes
    dropout: float = 1  # a multiplier of the ConvNet's dropout rates
    learning_rate: float = 1e-3
    weight_decay: float = 1e-5
    decay_every: int = 0  # 0 for a cosine schedule
    decay: float = 0.1
    validation_share: float = 0.2
    validate_every: int = 200
    precision: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in TRAINING_CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise FieldshotError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        for name, (minimum, maximum) in _VALID_RANGES.items():
            if not minimum <= (value := getattr(self, name)) <= maximum:
                raise FieldshotError(f"{name} must be from {minimum} to {maximum}, not {value}")
        if self.method in ("esmc", "egnn") and not self.layers:
            raise FieldshotError(f"layers must be at least 1 for method {self.method}, not 0")

    @property
    def is_pretrained(self) -> bool:
        """Whether the backbone starts from pretrained weights."""
        return is_pretrained_backbone(self.backbone)

    @property
    def uses_default_model(self) -> bool:
        """Whether the backbone is one of the default model's encoders."""
        return self.backbone in DEFAULT_BACKBONES

    @property
    def has_word_graph(self) -> bool:
        """Whether the head has WPGN's word graph, which reads class names."""
        return self.method == "wpgn" and self.words != "off"

    @property
    def uses_whitening(self) -> bool:
        """Whether layer 0's metric is whitened by the support set's covariance."""
        return self.distance == "mahalanobis" and self.method != "protonet"


def is_pretrained_backbone(backbone: str) -> bool:
    """Return whether `backbone` names a timm model or the default model, not a paper's network."""
    return backbone not in _UNTRAINED_BACKBONES
