"""The motion stage: in a burst, only the boxes that may be animals are embedded."""

from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

import fieldshot
from benchmarks.projects.seasons import insert_capture_time
from fieldshot.calib.evaluation.camera_traps import (
    BLANK_LABEL,
    read_labelled_frames,
)
from fieldshot.cluster.driver import Cluster
from fieldshot.cluster.worker import Worker
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import create_pipeline
from fieldshot.runtime.stages.loading import FrameLoader
from tests.helpers import SHARED_DIRECTORY, requires_shared_data

pytestmark = requires_shared_data


@pytest.fixture
def burst_paths(tmp_path):
    """From each of two sequences, a burst of blank frames and then one of up to three animals."""
    frames = read_labelled_frames(SHARED_DIRECTORY / "traps" / "missouri.csv")
    frames = sorted(frames, key=lambda frame: frame.path)
    (directory := tmp_path / "bursts").mkdir()
    paths = []
    # The detector has weak boxes in these sequences' blank frames.
    for day, group in enumerate(["SEQ77011", "SEQ76129"], 1):
        for hour, kind in enumerate(["blank", "animal"]):
            burst = [
                frame
                for frame in frames
                if frame.group == group and (frame.label == BLANK_LABEL) == (kind == "blank")
            ]
            for second, frame in enumerate(burst[:3]):
                time = datetime(2026, 5, day, hour) + timedelta(seconds=second)
                path = directory / f"{len(paths):02}-{kind}.jpg"
                path.write_bytes(insert_capture_time(Path(frame.path).read_bytes(), time))
                paths.append(str(path))
    return paths


def create_project_pipeline(model, min_detection=0.2):
    """Return the pipeline of a project that has no support set and expects scenes."""
    options = InferenceOptions(min_detection=min_detection)
    return replace(create_pipeline(model, None, options, for_project=True), expect_scenes=True)


def list_detections(source, paths):
    """Return each file's `Detections`, from a pipeline or a cluster."""
    return [result.detections for result in source.embed_frames(map(create_frame, paths))]


def list_records_and_motions(source, paths):
    """Return each file's detection records and their motions, as comparable lists."""
    return [
        (detections.to_records(), detections.motion.tolist())
        for detections in list_detections(source, paths)
    ]


def test_static_boxes_are_not_embedded_and_animals_are(model, burst_paths, embedding_counts):
    filtered = list_detections(create_project_pipeline(model), burst_paths)
    filtered_count = embedding_counts.pop("first")
    unfiltered = list_detections(create_project_pipeline(model, min_detection=0), burst_paths)
    assert embedding_counts["first"] >= filtered_count + 6
    for path, detections, expected in zip(burst_paths, filtered, unfiltered, strict=True):
        assert detections.motion.shape == (len(detections),)
        assert not np.isnan(detections.motion).any()
        if path.endswith("animal.jpg"):
            assert detections.to_records()[0] == expected.to_records()[0], path
            assert detections.is_embedded.any(), path


def test_motion_does_not_depend_on_batch_boundaries(model, burst_paths, monkeypatch):
    def run_with_batch_size(batch_size):
        monkeypatch.setattr(FrameLoader, "_batch_size", batch_size)
        return list_records_and_motions(create_project_pipeline(model), burst_paths)

    monkeypatch.setattr(FrameLoader, "_weigh_frame", lambda loader, frame: 1)
    expected = run_with_batch_size(len(burst_paths))
    assert any(motions for _, motions in expected)
    assert run_with_batch_size(1) == expected
    assert run_with_batch_size(4) == expected


def test_motion_does_not_depend_on_cluster_chunks(model, burst_paths, monkeypatch):
    pipeline = create_project_pipeline(model)

    class FakeWorker(Worker):
        """Runs in this process, without Ray."""

        def __init__(self):
            pass

        def _get_pipeline(self, chunk):
            return pipeline

    monkeypatch.setattr(
        "fieldshot.cluster.driver.call_actors_ordered",
        lambda ray, actors, method_name, chunks: map(getattr(actors[0], method_name), chunks),
    )
    cluster = Cluster(None, [FakeWorker()], len(burst_paths), pipeline)
    expected = list_records_and_motions(pipeline, burst_paths)
    assert list_records_and_motions(cluster, burst_paths) == expected


def test_project_detects_again_for_lower_min_detection(burst_paths, support, tmp_path, caplog):
    project, blank_paths = fieldshot.Project(tmp_path / "a.db"), burst_paths[:3]
    empty_count = project.classify(blank_paths, support=support, find="always").empty
    assert "higher --min-detection" not in caplog.text
    project.classify(min_detection=0.001)
    assert "3 frame(s) were searched with a higher --min-detection" in caplog.text
    caplog.clear()
    assert project.classify(blank_paths).empty < empty_count
    assert "higher --min-detection" not in caplog.text
