"""The 5-shot accuracy loss and the speed-up of INT8, against FP32 on the same episodes."""

import tempfile
import time
from pathlib import Path

import click
import numpy as np

import fieldshot
from benchmarks.options import EXISTING_PATH
from benchmarks.tables import format_interval, print_header, print_row
from fieldshot.calib.evaluation.episodes import sample_episode
from fieldshot.runtime.backends.onnx_runtime import OnnxSession, create_static_int8_session
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.media.inputs import load_photo
from fieldshot.runtime.models.bundle import CPU_BACKBONE, INT8_BACKBONE, Bundle, open_bundle
from fieldshot.runtime.models.model import load_cpu_model

_SHOT = 5


def compare_precisions(
    directory: Path, bundle: Bundle, max_photos_per_class: int, episode_count: int
) -> None:
    """Print one table row for each INT8 encoder in `bundle`, on the dataset in `directory`."""
    model = load_cpu_model(bundle, "fp32")
    weights = model.encoder.head_weights
    sessions = {
        "FP32": model.backbone,
        "static": create_static_int8_session(bundle.read_file(INT8_BACKBONE)),
    }
    if CPU_BACKBONE in bundle.manifest.files:
        sessions["dynamic"] = OnnxSession(bundle.get_verified_path(CPU_BACKBONE))
    paths_by_class = [paths[:max_photos_per_class] for paths in find_classes(directory).values()]
    embeddings: dict[str, list[np.ndarray]] = {precision: [] for precision in sessions}
    cpu_seconds = dict.fromkeys(sessions, 0.0)
    for path in (path for paths in paths_by_class for path in paths):
        pixels = load_photo(path, bundle.manifest.image_size)[None]
        for precision, session in sessions.items():
            start_time = time.process_time()
            embeddings[precision].append(session.run({"pixels": pixels})[0][0])
            cpu_seconds[precision] += time.process_time() - start_time
    class_ends = np.cumsum(list(map(len, paths_by_class)))
    rows_by_class = np.split(np.arange(class_ends[-1]), class_ends[:-1])
    shots = np.full(len(paths_by_class), _SHOT)
    query_counts = np.full(len(paths_by_class), max_photos_per_class)
    rng = np.random.default_rng(0)
    episodes = [
        sample_episode(rng, rows_by_class, shots, query_counts, repeat=False)
        for _ in range(episode_count)
    ]

    def compute_accuracies(precision: str) -> np.ndarray:
        matrix = np.stack(embeddings[precision])
        accuracies = []
        for episode in episodes:
            head = PrototypeHead(weights, matrix[episode.support], episode.support_classes)
            predicted = head.predict_probabilities(matrix[episode.queries]).argmax(axis=1)
            accuracies.append(100 * np.mean(predicted == episode.query_classes))
        return np.array(accuracies)

    baseline = compute_accuracies("FP32")
    for precision in list(sessions)[1:]:
        print_row(
            directory.name,
            precision,
            format_interval(baseline),
            format_interval(compute_accuracies(precision) - baseline),
            f"{cpu_seconds['FP32'] / cpu_seconds[precision]:.1f}",
        )


@click.command(context_settings={"show_default": True})
@click.argument("data", nargs=-1, required=True, type=EXISTING_PATH)
@click.option(
    "--calib", required=True, type=click.Path(exists=True), help="Calibration photos, not in DATA."
)
@click.option("--checkpoint", type=click.Path(exists=True), help="Replaces the default model.")
@click.option("--photos", "photo_count", default=12, help="Maximum photos per class.")
@click.option("--tasks", "episode_count", default=15)
def main(
    data: tuple[Path, ...], calib: str, checkpoint: str | None, photo_count: int, episode_count: int
) -> None:
    """Compare precisions on DATA, with one subdirectory for each class and all in every episode."""
    with tempfile.TemporaryDirectory() as directory:
        bundle = open_bundle(fieldshot.export_model(directory, checkpoint=checkpoint, calib=calib))
        print_header("set", "INT8", "FP32, %", "change, points", "speed-up")
        for dataset_directory in data:
            compare_precisions(dataset_directory, bundle, photo_count, episode_count)


if __name__ == "__main__":
    main()
