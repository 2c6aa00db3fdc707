"""Tests of the motion gate and the background model."""

import numpy as np

from fieldshot.runtime.stream.background import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH, BackgroundModel
from fieldshot.runtime.stream.motion_gate import MotionGate

BOX = 0.9, 0.8, 0.05, 0.1


def build_thumbnail(noise_seed, brightness_offset=0):
    """Return a fixed random scene with sensor noise."""
    scene = np.random.default_rng(0).integers(60, 180, (THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH))
    noise = np.random.default_rng(noise_seed).integers(-3, 4, scene.shape)
    return (scene + noise + brightness_offset).astype(np.uint8)


def test_motion_gate_ignores_noise_exposure_and_clock_but_not_small_animal():
    gate, inference_indices = MotionGate(), []
    for frame_index in range(200):
        thumbnail = build_thumbnail(frame_index, brightness_offset=frame_index % 30)
        thumbnail[2:5, 30:33] = 255 * (frame_index // 2 % 2)
        if frame_index >= 190:
            thumbnail[86:88, 157:159] = 0
        if gate.needs_inference(thumbnail, frame_index / 2):
            gate.record_inference(thumbnail, frame_index / 2, [])
            inference_indices.append(frame_index)
    # One inference is forced after a minute, and the clock may then have to be relearned.
    assert 1 <= sum(20 < index < 190 for index in inference_indices) <= 2
    assert 190 in inference_indices


def test_motion_gate_stays_open_when_whole_frame_changes():
    gate = MotionGate()
    for frame_index in range(50):
        thumbnail = np.roll(build_thumbnail(0), frame_index, 1)
        assert gate.needs_inference(thumbnail, frame_index)
        gate.record_inference(thumbnail, frame_index, [])


def test_lasting_change_becomes_background_except_in_animal_boxes():
    for animal_boxes in ([], [BOX]):
        model, changed = BackgroundModel(), build_thumbnail(1)
        changed[72:81, 144:152] = 0
        model.update(build_thumbnail(0), 0, [])
        assert model.is_foreground(changed, BOX)
        assert not model.is_foreground(build_thumbnail(2, brightness_offset=20), BOX)
        model.update(changed, 30, [])
        assert not model.is_foreground(build_thumbnail(3), BOX)
        model.update(changed, 600, animal_boxes)
        assert model.is_foreground(changed, BOX) == bool(animal_boxes)
