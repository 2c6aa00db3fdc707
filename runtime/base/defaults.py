"""Defaults and option choices shared by the command line and the Python API.

This module imports nothing, so that `--help` stays fast.
"""

TOP_K = 5
MIN_KNOWN = 0.5
MIN_DETECTION = 0.2
FIND_MODES = ("auto", "always", "never")
TILE_MODES = FIND_MODES
EFFORTS = ("normal", "best")
FPS = 2.0
SMOOTH_SECONDS = 1.0
COOLDOWN_SECONDS = 10.0
FORMATS = ("table", "jsonl", "csv", "megadetector", "counts")
PROJECT_FORMATS = (*FORMATS, "events", "history", "effort", "camtrap-dp", "xmp")
# The value of `labels` that stands for the photos' own keywords.
KEYWORDS = "keywords"
KEYWORD_ROOT = "Species"
EXAMPLES_PER_CLASS = 30
EVENT_MINUTES = 30.0
OCCASION_DAYS = 7
REPORT_PHOTO_COUNT = 300
REVIEW_PORT = 8347
SERVE_PORT = 8348
MAX_BODY_MB = 100
MAX_QUEUE = 64
BUNDLE_DIRECTORY = "fieldshot-model"
# Graph heads that can be added to the default model.
GRAPH_HEADS = ("wpgn", "esmc")
DEVICES = ("auto", "cpu", "cuda", "tensorrt")
PRECISIONS = ("fp32", "fp16", "int8")

TASK_COUNT = 1000
MAX_TASK_COUNT = 10_000
PROTOCOLS = ("field", "paper", "imbalanced")
DATASET_PRESETS = ("cub", "miniimagenet", "cifarfs")
# Allowed values of each enumerated training setting.
TRAINING_CHOICES = {
    "method": ("wpgn", "esmc", "protonet", "dpgn", "egnn"),
    "attention": ("none", "1", "2", "3", "4"),
    "distance": ("mahalanobis", "euclidean", "manhattan"),
    "activation": ("frelu", "relu", "prelu", "swish", "leaky-relu"),
    "words": ("real", "shuffled", "blank", "off"),
    "precision": ("auto", "fp32", "bf16", "fp16"),
}
