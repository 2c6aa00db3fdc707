"""Model-labelled boxes for frames that have only a species label, from MegadetectorLite."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import distribution
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision.ops import box_convert, nms

from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, LabelledFrame
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.files import write_file_atomically
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.detection.boxes import compute_iou, convert_to_xyxy
from fieldshot.runtime.detection.detections import ANIMAL
from fieldshot.runtime.types import BOX_COLUMNS, Box, Detection
from fieldshot.train.detector.data.annotated import get_box_categories
from fieldshot.train.tracing.to_onnx import trace_module

TEACHER_INPUT_SIDE = 640
_WEIGHTS_PATH = "zamba/object_detection/yolox/assets/yolox_tiny_640_20220528.pth"
# The input is padded at the bottom to the first of these heights that holds the frame.
_INPUT_HEIGHTS = (384, 512, TEACHER_INPUT_SIDE)
_MIN_CONFIDENCE = 0.02
_NMS_IOU_THRESHOLD = 0.5
_MIN_PLAUSIBLE_CONFIDENCE = 0.08
_RECURRENCE_IOU = 0.8
_MIN_RECURRENCE_SPECIES = 3


def export_teacher(height: int) -> bytes:
    """Return MegadetectorLite as an ONNX graph of (1, 3, height, 640) -> (1, boxes, 6).

    It needs the packages zamba and pixeltable-yolox, which are not dependencies.
    """
    from yolox.config import YoloxTiny

    config = YoloxTiny()
    config.num_classes = 1
    model = config.get_model()
    weights_path = distribution("zamba").locate_file(_WEIGHTS_PATH)
    model.load_state_dict(torch.load(str(weights_path), "cpu", weights_only=True)["model"])
    inputs = {"images": (torch.zeros(1, 3, height, TEACHER_INPUT_SIDE), ())}
    return trace_module(model, inputs, {"boxes": ()})


def sample_across_groups(frames: Sequence[LabelledFrame], count: int) -> list[LabelledFrame]:
    """Return at most `count` frames, taken in turn from each pair of a group and a label."""
    frames_by_pair = defaultdict[tuple[str, str], list[LabelledFrame]](list)
    for index in np.random.default_rng(0).permutation(len(frames)).tolist():
        frames_by_pair[frames[index].group, frames[index].label].append(frames[index])
    return list(islice(filter(None, chain(*zip_longest(*frames_by_pair.values()))), count))


def write_teacher_table(frames: Sequence[LabelledFrame], max_count: int, table_path: Path) -> None:
    """Write all blank frames, and a varied sample of the others with the teacher's boxes."""
    sessions = {height: _load_teacher(height) for height in _INPUT_HEIGHTS}

    def add_boxes(frame: LabelledFrame) -> LabelledFrame:
        return replace(frame, subjects=_detect_animals(sessions, frame.path))

    sample = sample_across_groups([f for f in frames if f.label != BLANK_LABEL], max_count)
    blanks = [frame for frame in frames if frame.label == BLANK_LABEL]
    boxed = track_progress(map_ordered(add_boxes, sample), len(sample), "Labelling", show=True)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["path", "label", "group", *BOX_COLUMNS, "confidence"])
    for frame in chain(blanks, boxed):
        cells = [os.path.abspath(frame.path), frame.label, frame.group]
        boxes = [(*(subject.box or ()), subject.confidence) for subject in frame.subjects]
        writer.writerows([*cells, *box] for box in boxes or [()])
    with write_file_atomically(table_path, overwrite=True) as stream:
        stream.write(text.getvalue().encode())


def select_trusted_frames(frames: Sequence[LabelledFrame]) -> list[LabelledFrame]:
    """Return the blank frames, and those in which the teacher is confident of an animal.

    Many frames with an animal's label show none. A box that recurs at one camera, in frames of
    several species, is a bush or a rock: it is removed, and so becomes a hard negative.
    """
    boxes_by_group = defaultdict[str, list[tuple[str, Box]]](list)
    for frame in frames:
        boxes_by_group[frame.group] += [(frame.label, s.box) for s in frame.subjects if s.box]
    labels = {
        group: np.array([pair[0] for pair in pairs]) for group, pairs in boxes_by_group.items()
    }
    corners = {
        group: convert_to_xyxy(np.reshape([box for _, box in pairs], (-1, 4)))
        for group, pairs in boxes_by_group.items()
    }

    def is_plausible(subject: Detection, group: str) -> bool:
        if subject.confidence < _MIN_PLAUSIBLE_CONFIDENCE:
            return False
        iou = compute_iou(convert_to_xyxy(np.array([subject.box])), corners[group])[0]
        return len(set(labels[group][iou > _RECURRENCE_IOU])) < _MIN_RECURRENCE_SPECIES

    filtered = (
        replace(frame, subjects=tuple(s for s in frame.subjects if is_plausible(s, frame.group)))
        for frame in frames
    )
    return [
        frame
        for frame in filtered
        if frame.label == BLANK_LABEL or ANIMAL in get_box_categories(frame)
    ]


@cache
def _load_teacher(height: int) -> OnnxSession:
    return OnnxSession(export_teacher(height))


def _detect_animals(sessions: dict[int, OnnxSession], path: str) -> tuple[Detection, ...]:
    """Return the teacher's boxes in the photo at `path`, the most confident first."""
    with Image.open(path) as source:
        source.draft("RGB", (TEACHER_INPUT_SIDE, TEACHER_INPUT_SIDE))
        image = ImageOps.contain(source.convert("RGB"), (TEACHER_INPUT_SIDE, TEACHER_INPUT_SIDE))
    height = next(height for height in _INPUT_HEIGHTS if height >= image.height)
    padded = np.asarray(image.crop((0, 0, TEACHER_INPUT_SIDE, height)), np.float32)
    outputs = torch.tensor(sessions[height].run({"images": padded.transpose(2, 0, 1)[None]})[0][0])
    outputs = outputs[outputs[:, 4] * outputs[:, 5] >= _MIN_CONFIDENCE]
    confidences = outputs[:, 4] * outputs[:, 5]
    xyxy = (box_convert(outputs[:, :4], "cxcywh", "xyxy") / torch.tensor(2 * image.size)).clip(0, 1)
    boxes = box_convert(xyxy, "xyxy", "xywh").double().round(decimals=4)
    return tuple(
        Detection("animal", round(confidences[index].item(), 3), tuple(boxes[index].tolist()))
        for index in nms(xyxy, confidences, _NMS_IOU_THRESHOLD)
    )
