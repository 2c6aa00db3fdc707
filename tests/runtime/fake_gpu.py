"""A fake GPU back end that returns at once, for tests of the pipeline's scheduling."""

from dataclasses import replace

import numpy as np

from fieldshot.runtime.backends.batching import BatchingSession
from fieldshot.runtime.detection.decoding import CHANNELS, DETECTOR_INPUT_SIZE, STRIDE
from fieldshot.runtime.models.bundle import DETECTOR, SCENE_CLASSIFIER


class FakeSession:
    """Returns the same `output` for every image, and records the size of each batch."""

    def __init__(self, output):
        self.output = np.asarray(output, np.float32)
        self.batch_sizes = []

    def run(self, arrays):
        self.batch_sizes.append(len(arrays["pixels"]))
        return [np.repeat(self.output[None], len(arrays["pixels"]), axis=0)]


def create_fake_gpu_model(model, *, is_scene=False):
    """Return `model` on the device "cuda" with fake graphs, and those by file name.

    Args:
        is_scene: whether every photo is a scene with one confident box, or else a close-up.
    """
    width, height = DETECTOR_INPUT_SIZE
    maps = np.zeros((height // STRIDE, width // STRIDE, CHANNELS))
    maps[..., 0] = -20
    maps[10, 10, 0] = 20
    sessions = {
        SCENE_CLASSIFIER: FakeSession([20 if is_scene else -20]),
        DETECTOR: FakeSession(maps),
    }
    for is_crop in (False, True):
        for encoder in model.get_cascade(is_crop=is_crop):
            widths = encoder.head_weights.settings.widths
            output_width = widths[0] if encoder.previous else sum(widths)
            sessions[encoder.spec.backbone] = FakeSession(np.full(output_width, widths[0] ** -0.5))
    batching_sessions = {name: BatchingSession(session) for name, session in sessions.items()}
    fake_model = replace(
        model,
        device="cuda",
        precision="fp16",
        backbone=batching_sessions.pop(model.encoder.spec.backbone),
        secondary_sessions=batching_sessions,
    )
    return fake_model, sessions
