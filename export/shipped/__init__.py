"""The default model's fitted weights, which ship with the package so that users need no torch."""

from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

DIRECTORY = Path(__file__).parent

HEAD = "head.onnx"
LORA = "lora.safetensors"
ADAPTER = "adapter.safetensors"
CONFIDENCE_NET = "confidence.safetensors"
SPECIES = "species.safetensors"
DETECTOR = "finder.safetensors"
TOKEN_DETECTOR = "token-detector.safetensors"
SCENE_CLASSIFIER = "router.safetensors"
RESCORER = "verifier.safetensors"
CROP_ADAPTER = "field-adapter.safetensors"
CROP_CONFIDENCE_NET = "field-confidence.safetensors"
BEST_ADAPTER = "best-adapter.safetensors"
BEST_CONFIDENCE_NET = "best-confidence.safetensors"
BEST_SPECIES = "best-species.safetensors"
BEST_CROP_ADAPTER = "best-field-adapter.safetensors"
BEST_CROP_CONFIDENCE_NET = "best-field-confidence.safetensors"


def get_layers_filename(method: str) -> str:
    """Return the file name of the graph layers of `method`, wpgn or esmc."""
    return f"{method}.onnx"


def read_file(name: str) -> bytes:
    """Return the content of the shipped file `name`."""
    return (DIRECTORY / name).read_bytes()


def load_arrays(name: str) -> dict[str, NDArray[Any]]:
    """Return the arrays in the shipped safetensors file `name`."""
    return safetensors.numpy.load(read_file(name))
