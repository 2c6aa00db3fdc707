"""The pipeline as a whole: batching, failure isolation, memory bounds and other processes."""

import multiprocessing
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base import workers
from fieldshot.runtime.base.errors import DeviceError
from fieldshot.runtime.detection.megadetector import read_megadetector
from fieldshot.runtime.detection.rescoring import DetectionRescorer
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.models.bundle import BACKBONE, CROP_BACKBONE, DETECTOR, SCENE_CLASSIFIER
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import create_pipeline
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.stages.extractor import CONCURRENT_BATCHES
from tests.helpers import SHARED_DIRECTORY, requires_shared_data
from tests.runtime.fake_gpu import create_fake_gpu_model
from tests.sample_media import BIRD_BOXES

SCENE_PATH = SHARED_DIRECTORY / "formats" / "trailcam" / "ocelot.jpg"
GPU_BATCH_SIZE = 16
CORE_COUNT = 2


@pytest.fixture
def fixed_core_count(monkeypatch):
    """Make batch sizes and read-ahead independent of the machine."""
    monkeypatch.setattr(workers, "_core_limit", CORE_COUNT)


@pytest.fixture
def fake_gpu(classifier, fixed_core_count):
    """A function that returns an uncached pipeline on a fake GPU, and its fake sessions."""

    def create_fake_pipeline(*, is_scene=False, **options):
        model, sessions = create_fake_gpu_model(classifier._pipeline.model, is_scene=is_scene)
        pipeline = replace(
            classifier._pipeline,
            embedder=Embedder.create(model, cache=False),
            options=InferenceOptions(**options),
        )
        return pipeline, sessions

    return create_fake_pipeline


def create_frames(count, size=(320, 240)):
    """Lazily yield `count` frames, each with an in-memory image of its own."""
    return (create_frame(Image.new("L", size, 90)) for _ in range(count))


def predict_with_fitted_heads(fitted_heads, frames, options, detection_file):
    """Rebuild a pipeline as a cluster's worker does, and return its predictions."""
    pipeline = create_pipeline(resolve_model(None, "auto"), fitted_heads, options, cache=False)
    return list(replace(pipeline, detection_file=detection_file).predict_frames(frames))


def test_another_process_rebuilds_same_pipeline(classifier, card_directory, tmp_path):
    paths = [str(card_directory / "site 1" / "IMG_1.JPG"), str(card_directory / "empty.jpg")]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        rows = executor.submit(
            predict_with_fitted_heads,
            classifier._pipeline.heads.fit_all(),
            list(map(create_frame, paths)),
            InferenceOptions(top_k=2),
            read_megadetector(tmp_path / "boxes.json", paths, 0.2),
        ).result()
    assert [row.status for row in rows] == ["named", "named", "empty"]
    assert rows == list(classifier.classify(paths, top_k=2, detections=tmp_path / "boxes.json"))


@requires_shared_data
def test_rescored_box_is_embedded_once(model, embedding_counts, monkeypatch):
    rescored_embeddings, combine_logits = [], DetectionRescorer.combine_logits

    def record_and_combine(rescorer, logits, embeddings):
        rescored_embeddings.extend(embeddings)
        return combine_logits(rescorer, logits, embeddings)

    monkeypatch.setattr(DetectionRescorer, "combine_logits", record_and_combine)
    pipeline = create_pipeline(model, None, InferenceOptions(find="always"), cache=False)
    (result,) = pipeline.embed_frames([create_frame(SCENE_PATH)])
    assert embedding_counts == {"first": 1}
    assert np.array_equal([result.detections.embedding[0]], rescored_embeddings)


def test_frame_can_be_cropped_after_embedding(model, card_directory):
    box, frame = tuple(BIRD_BOXES["Pink Wader"]), create_frame(card_directory / "empty.jpg")
    pipeline = create_pipeline(model, None, InferenceOptions(find="never"))
    for _ in ("cache miss", "cache hit"):
        (result,) = pipeline.embed_frames([frame])
        assert np.array_equal(result.frame.crop_independently(box, 448), frame.crop_box(box, 448))


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("frame_count", [100, 400])
def test_retained_image_count_does_not_grow_with_input_count(fake_gpu, joint, frame_count):
    references, retained_counts = [], []

    def track_frames():
        for frame in create_frames(frame_count):
            references.append(weakref.ref(frame.source))
            retained_counts.append(sum(reference() is not None for reference in references))
            yield frame

    pipeline, _ = fake_gpu(joint=joint)
    assert len(list(pipeline.predict_frames(track_frames()))) == frame_count
    # The running batches, the one that is filling, and the loader's read-ahead.
    assert max(retained_counts) <= (CONCURRENT_BATCHES + 1) * GPU_BATCH_SIZE + 2 * CORE_COUNT


@pytest.mark.parametrize(("device", "expected_sizes"), [("cpu", [1] * 6), ("cuda", [1, 5])])
def test_large_images_give_small_batches(fake_gpu, device, expected_sizes):
    pipeline, sessions = fake_gpu()
    embedder = Embedder.create(replace(pipeline.model, device=device), cache=False)
    list(replace(pipeline, embedder=embedder).embed_frames(create_frames(6, (4000, 3000))))
    assert sorted(sessions[BACKBONE].batch_sizes) == expected_sizes


@pytest.mark.parametrize(
    ("is_scene", "graphs"),
    [(False, [SCENE_CLASSIFIER, BACKBONE]), (True, [SCENE_CLASSIFIER, DETECTOR, CROP_BACKBONE])],
    ids=["close-ups", "scenes"],
)
def test_single_caller_gives_gpu_full_batches(fake_gpu, is_scene, graphs):
    pipeline, sessions = fake_gpu(is_scene=is_scene)
    rows = list(pipeline.predict_frames(create_frames(3 * GPU_BATCH_SIZE + 5)))
    assert [bool(row.box) for row in rows] == [is_scene] * (3 * GPU_BATCH_SIZE + 5)
    for graph in graphs:
        assert sorted(sessions[graph].batch_sizes) == [5, *[GPU_BATCH_SIZE] * 3], graph


@requires_shared_data
def test_row_does_not_depend_on_batch_position_or_damaged_neighbours(classifier, query, tmp_path):
    pipeline = classifier._pipeline
    pipeline = replace(pipeline, embedder=Embedder.create(pipeline.model, cache=False))
    close_ups = sorted(query.iterdir())[:2]
    (tmp_path / "truncated.jpg").write_bytes(SCENE_PATH.read_bytes()[:50_000])
    (tmp_path / "text.jpg").write_text("not a photo")
    paths = [
        tmp_path / "truncated.jpg",
        close_ups[0],
        SCENE_PATH,
        tmp_path / "text.jpg",
        SCENE_PATH.with_name("blank.jpg"),
        tmp_path / "missing.jpg",
        SCENE_PATH.with_name("african_elephants.jpg"),
        close_ups[1],
    ]
    frames = list(map(create_frame, paths))
    expected = [row for frame in frames for row in pipeline.predict_frames([frame])]
    assert [index for index, row in enumerate(expected) if row.error] == [0, 3, 5]
    assert list(pipeline.predict_frames(frames)) == expected
    assert list(pipeline.predict_frames(frames[::-1])) == expected[::-1]


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("for_project", [False, True])
def test_empty_input_and_batch_of_only_failures(fake_gpu, joint, for_project):
    pipeline = replace(fake_gpu(joint=joint)[0], for_project=for_project)
    assert list(pipeline.predict_frames([])) == []
    rows = pipeline.predict_frames([create_frame(b"damaged"), create_frame(b"")])
    assert [row.status for row in rows] == ["error", "error"]


@pytest.mark.parametrize("graph", [SCENE_CLASSIFIER, DETECTOR, CROP_BACKBONE])
def test_non_finite_output_fails_only_its_frame(fake_gpu, graph):
    pipeline, sessions = fake_gpu(is_scene=True)
    run = sessions[graph].run

    def corrupt_second_output(arrays):
        (outputs,) = run(arrays)
        outputs[1] = np.nan
        return [outputs]

    sessions[graph].run = corrupt_second_output
    rows = list(pipeline.predict_frames(create_frames(3)))
    assert ["not finite" in (row.error or "") for row in rows] == [False, True, False]
    assert rows[0].box and rows[0] == rows[2]


def test_device_error_reaches_caller(fake_gpu):
    pipeline, sessions = fake_gpu()

    def raise_device_error(arrays):
        raise DeviceError("a fake failure")

    sessions[BACKBONE].run = raise_device_error
    with pytest.raises(DeviceError, match="a fake failure"):
        list(pipeline.predict_frames(create_frames(40)))


@pytest.mark.parametrize("streaming", [False, True])
def test_frames_before_source_error_get_rows(fake_gpu, streaming):
    def yield_and_raise():
        yield from create_frames(GPU_BATCH_SIZE + 3)
        raise OSError("a fake failure")

    rows = []
    with pytest.raises(OSError, match="a fake failure"):
        rows.extend(fake_gpu()[0].predict_frames(yield_and_raise(), streaming=streaming))
    assert len(rows) == GPU_BATCH_SIZE + 3


@pytest.mark.parametrize("for_project", [False, True])
def test_closed_iterator_stops_reading_and_ends_its_threads(fake_gpu, for_project):
    pipeline, frames = replace(fake_gpu()[0], for_project=for_project), create_frames(400)
    threads_before = set(threading.enumerate())
    rows = pipeline.predict_frames(frames)
    next(rows)
    rows.close()
    new_threads = set(threading.enumerate()) - threads_before
    assert not [thread for thread in new_threads if thread.name.startswith("fieldshot-map")]
    assert len(list(frames)) > 200


def test_threads_share_pipeline(fake_gpu):
    pipeline, _ = fake_gpu(is_scene=True)
    counts = [1, 20, 1, 3, 1, 17]
    with ThreadPoolExecutor(len(counts)) as executor:
        row_lists = list(
            executor.map(lambda count: list(pipeline.predict_frames(create_frames(count))), counts)
        )
    assert list(map(len, row_lists)) == counts
    assert len({row.box for rows in row_lists for row in rows}) == 1
