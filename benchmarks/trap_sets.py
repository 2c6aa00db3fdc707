"""Labelled camera-trap datasets, with the peers' features and few-shot episodes."""

import io
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import fieldshot
from benchmarks.peers import detector_job, plain_job
from benchmarks.peers.cache import DINOV2_BASE, export_peer_graph, load_cached_features
from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, LabelledFrame, sample_group_episode
from fieldshot.calib.evaluation.episodes import Episode
from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.detection.detections import CATEGORIES
from fieldshot.runtime.types import Box, Prediction

_MIN_FRAMES_PER_SPECIES = 10


@dataclass(frozen=True)
class TrapSet:
    """A dataset of labelled frames. Row indices refer to `episode_frames`."""

    name: str
    frames: list[LabelledFrame]
    episode_count: int
    effort: str

    @cached_property
    def species(self) -> list[str]:
        """Return the sorted labels of the species that have enough frames for an episode."""
        frame_counts = Counter(frame.label for frame in self.frames)
        return sorted(
            label
            for label, count in frame_counts.items()
            if label not in (BLANK_LABEL, *CATEGORIES) and count >= _MIN_FRAMES_PER_SPECIES
        )

    @cached_property
    def episode_frames(self) -> list[LabelledFrame]:
        """Return the frames that are blank or show one of `species`."""
        return [frame for frame in self.frames if frame.label in (*self.species, BLANK_LABEL)]

    @cached_property
    def peer_features(self) -> list[Floats]:
        """Return DINOv2-small's features of the whole frames, then of MegadetectorLite's crops.

        If `effort` is "best", DINOv2-base's features of the same crops follow.
        """
        filenames = [frame.path for frame in self.episode_frames]
        paths = list(map(Path, filenames))
        backbone = plain_job.load_openvino_network(export_peer_graph("export_plain"))
        detector = plain_job.load_openvino_network(export_peer_graph("export_detector"))

        def embed_whole_frames() -> Floats:
            images = (Image.open(path).convert("RGB").resize((224, 224)) for path in paths)
            batches = (plain_job.normalize_images([image]) for image in images)
            return np.concatenate(list(map(backbone, batches)))

        def embed_crops() -> Floats:
            return detector_job.embed_crops(detector, backbone, paths)

        def embed_crops_with_base() -> Floats:
            base = plain_job.load_openvino_network(export_peer_graph("export_plain", DINOV2_BASE))
            return detector_job.embed_crops(detector, base, paths)

        features = [
            load_cached_features("whole frames", filenames, embed_whole_frames),
            load_cached_features("crops", filenames, embed_crops),
        ]
        if self.effort == "best":
            features.append(load_cached_features("crops by base", filenames, embed_crops_with_base))
        return features

    def sample_episodes(self, shot: int) -> Iterator[tuple[Episode, Indices]]:
        """Yield episodes with `shot` support frames per species, each with its blank rows."""
        labels = [frame.label for frame in self.episode_frames]
        classes = np.array(
            [-1 if label == BLANK_LABEL else self.species.index(label) for label in labels]
        )
        groups = np.unique([frame.group for frame in self.episode_frames], return_inverse=True)[1]
        group_sizes = [np.bincount(groups[classes == index]) for index in range(len(self.species))]
        # A species with almost all of its frames at one camera gets fewer shots.
        shots = np.minimum([sizes.sum() - sizes.max() for sizes in group_sizes], shot)
        rng = np.random.default_rng(shot)
        for _ in range(self.episode_count):
            yield sample_group_episode(rng, classes, groups, shots)

    def create_classifier(
        self, episode: Episode, *, close_ups: bool = False, excluded_species: str | None = None
    ) -> fieldshot.Classifier:
        """Enroll the support frames of `episode`, except those of `excluded_species`.

        With `close_ups`, each frame is first cropped to its labelled box.
        """
        support: dict[str, list[Any]] = {label: [] for label in self.species}
        for row in episode.support:
            frame = self.episode_frames[row]
            box = frame.subjects[0].box if close_ups and frame.subjects else None
            support[frame.label].append(_encode_crop(frame.path, box) if box else frame.path)
        if excluded_species is not None:
            del support[excluded_species]
        return fieldshot.Classifier(support, effort=self.effort)

    def classify_rows(self, classifier: fieldshot.Classifier, rows: Indices) -> list[Prediction]:
        """Return the predictions of `classifier` for the frames at `rows`."""
        return list(classifier.classify([self.episode_frames[row].path for row in rows]))

    def get_top_classes(self, predictions: list[Prediction]) -> Indices:
        """Return each top label's index in `species`, or -1 for empty, person or vehicle."""
        return np.array(
            [
                self.species.index(prediction.top[0].label) if prediction.top else -1
                for prediction in predictions
            ]
        )


def _encode_crop(path: str, box: Box) -> bytes:
    """Return the region `box` of the image at `path` as a PNG file."""
    stream = io.BytesIO()
    with Image.open(path) as image:
        left, top, width, height = np.multiply(box, (*image.size, *image.size)).tolist()
        image.crop((left, top, left + width, top + height)).save(stream, "PNG")
    return stream.getvalue()
