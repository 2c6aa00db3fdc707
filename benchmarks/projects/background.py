"""Blank frames that are called empty, with and without the stations' background models."""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from PIL import Image

from benchmarks.options import EXISTING_FILE
from benchmarks.tables import print_header, print_row
from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, read_labelled_frames
from fieldshot.project.background import compute_background_confidences
from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.base.defaults import MIN_DETECTION
from fieldshot.store.connection import open_store
from fieldshot.store.database import Store
from fieldshot.store.detections import read_detection_batch
from fieldshot.store.queries.background import TimedBoxes
from fieldshot.store.serialization import unpack_text

# Frames whose thumbnails differ by less, in mean grey levels, are taken to be of one video.
_MAX_DUPLICATE_DIFFERENCE = 2.5
_SECONDS_PER_DAY = 86400
_BOOTSTRAP_SAMPLE_COUNT = 1000


def group_near_duplicates(paths: Sequence[str]) -> Indices:
    """Return (n,): an id that the frames in each connected set of near-duplicates share."""

    def load_thumbnail(path: str) -> Floats:
        with Image.open(path) as image:
            thumbnail = image.convert("L").resize((64, 48), Image.Resampling.BOX)
        # The top and bottom rows may hold the camera's information bar.
        return np.asarray(thumbnail, np.float32)[3:-4].ravel()

    thumbnails, group_ids = np.stack(list(map(load_thumbnail, paths))), np.arange(len(paths))
    for index, thumbnail in enumerate(thumbnails):
        is_duplicate = np.abs(thumbnails - thumbnail).mean(axis=1) < _MAX_DUPLICATE_DIFFERENCE
        group_ids[np.isin(group_ids, group_ids[is_duplicate])] = group_ids[index]
    return group_ids


def score_site(store: Store, paths: Sequence[str], media_ids: Sequence[int]) -> Floats:
    """Return (n, 2): each frame's highest confidence without and with the background model.

    Each set of near-duplicates is given its own day as its capture time.
    """
    scores = np.zeros((len(paths), 2))
    if batch := read_detection_batch(store, media_ids):
        frame_indices = np.array(list(map(media_ids.index, batch.media_id.tolist())))
        lowered = batch.confidence.copy()
        if (rows := batch.embedding_indices.get(False)) is not None:
            timestamps = group_near_duplicates(paths)[frame_indices[rows]] * _SECONDS_PER_DAY
            boxes = TimedBoxes(
                timestamps.astype(float), lowered[rows], batch.box[rows], batch.embeddings[False]
            )
            lowered[rows] = compute_background_confidences(boxes, boxes)
        np.maximum.at(scores, frame_indices, np.stack([batch.confidence, lowered], axis=1))
    return scores


def compute_rates(sites: Sequence[tuple[Floats, Floats]]) -> Floats:
    """Return (3,) percentages: animals missed, and blanks called empty without and with the model.

    Without the model, the threshold is raised until as many animals are missed as with it.

    Args:
        sites: for each site, the `score_site` rows of its blank frames and of its animal frames.
    """
    blanks, animals = (np.concatenate(parts) for parts in zip(*sites, strict=True))
    missed_count = int((animals[:, 1] < MIN_DETECTION).sum())
    max_missed_confidence = np.sort(animals[:, 0])[:missed_count].max(initial=0)
    is_empty = blanks < MIN_DETECTION
    is_empty[:, 0] |= blanks[:, 0] <= max_missed_confidence
    return 100 * np.array([missed_count / len(animals), *is_empty.mean(axis=0)])


@click.command()
@click.option("--project", type=EXISTING_FILE, required=True, help="It has the tables' frames.")
@click.argument("tables", type=EXISTING_FILE, nargs=-1, required=True)
def main(project: Path, tables: tuple[Path, ...]) -> None:
    """Evaluate on the stored detections of TABLES' frames, whose groups are sites."""
    titles = "animals missed", "blanks empty without", "with", "95% interval of the gain"
    print_header("set", "sites", "blanks", "animals", "animals lost", *titles)
    with open_store(project, write=False) as store:
        rows = store.execute("SELECT absolute_path, id FROM media")
        ids_by_path = {Path(unpack_text(path)).resolve(): media_id for path, media_id in rows}
        for table in tables:
            frames, sites = read_labelled_frames(table), []
            for group in sorted({frame.group for frame in frames}):
                site_frames = [frame for frame in frames if frame.group == group]
                paths = [frame.path for frame in site_frames]
                media_ids = [ids_by_path[Path(path).resolve()] for path in paths]
                scores = score_site(store, paths, media_ids)
                is_blank = np.array([frame.label == BLANK_LABEL for frame in site_frames])
                sites.append((scores[is_blank], scores[~is_blank]))
            samples = np.random.default_rng(0).integers(
                len(sites), size=(_BOOTSTRAP_SAMPLE_COUNT, len(sites))
            )
            rates = np.array([compute_rates([sites[index] for index in row]) for row in samples])
            low, high = np.percentile(rates[:, 2] - rates[:, 1], [2.5, 97.5])
            is_missed = np.concatenate([animals for _, animals in sites]) < MIN_DETECTION
            print_row(
                table.stem,
                len(sites),
                len(frames) - len(is_missed),
                len(is_missed),
                is_missed[:, 1].sum() - is_missed[:, 0].sum(),
                *(f"{rate:.1f}%" for rate in compute_rates(sites)),
                f"{low:.1f} to {high:.1f}" if len(sites) > 1 else "-",
            )


if __name__ == "__main__":
    main()
