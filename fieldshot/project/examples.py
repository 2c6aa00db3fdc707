"""What a project learns from: its support set, and a balanced selection of labelled examples."""

import logging
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.errors import FieldshotError, PhotoError
from fieldshot.runtime.base.files import get_portable_signature
from fieldshot.runtime.media.frame import Frame, LoadedFrame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.stages.embedding import CropRequest, Embedder
from fieldshot.runtime.support.file import CROP_SIZE, NEGATIVE_DIRECTORY, encode_crop
from fieldshot.runtime.support.listing import SupportPhoto
from fieldshot.runtime.support.preprocessing import embed_examples
from fieldshot.runtime.types import Box
from fieldshot.store.database import Store
from fieldshot.store.detections import has_detections
from fieldshot.store.inference_configs import list_config_ids
from fieldshot.store.media.frames import open_frame
from fieldshot.store.queries.examples import (
    LabelledExample,
    RetractedExample,
    read_labelled_examples,
    read_retracted_examples,
)
from fieldshot.store.support import copy_support_file

logger = logging.getLogger(__name__)

# More would let a common species or a busy camera decide the metric.
MAX_EXAMPLES_PER_CLASS = 100
_MAX_EXAMPLES_PER_BURST = 2
_MAX_CROSS_EMBEDDED_PER_CLASS = 5
_CLIP_FRAME_SIDE_PIXELS = 1080


def select_examples(store: Store, config_ids: Iterable[int]) -> list[LabelledExample]:
    """Return a bounded selection of the labelled detections that one of `config_ids` embedded."""
    return read_labelled_examples(
        store,
        config_ids,
        max_per_class=MAX_EXAMPLES_PER_CLASS,
        max_per_burst=_MAX_EXAMPLES_PER_BURST,
    )


class CrossEmbedder:
    """Embeds examples with the other encoder, and caches the embeddings.

    A species that was labelled only in close-ups can then be named in crops, and the reverse.
    """

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._cache: dict[tuple[int, int | None, Box | None], Floats] = {}

    def embed_missing_classes(
        self, store: Store, examples: Sequence[LabelledExample]
    ) -> Iterator[LabelledExample]:
        """Yield cross-embedded examples for each class that one encoder has no example of.

        It reads a few photos of each such class, unless the project has no query for that encoder.

        Args:
            examples: ordered by class.
        """
        model = self._embedder.model
        if not model.has_crop_encoder:
            return
        for is_whole in (False, True):
            covered = {
                example.label for example in examples if example.is_for_close_ups == is_whole
            }
            covered.add(None)
            missing = [example for example in examples if example.label not in covered]
            if not (missing and has_detections(store, is_whole=is_whole)):
                continue
            encoder = model.get_comparison_encoder(is_crop=not is_whole)
            for _, class_examples in groupby(missing, lambda example: example.label):
                for example in islice(class_examples, _MAX_CROSS_EMBEDDED_PER_CLASS):
                    with suppress(PhotoError):
                        embedding = self._embed_example(store, example, encoder)
                        yield replace(example, embedding=embedding, is_cross_embedded=True)

    def _embed_example(self, store: Store, example: LabelledExample, encoder: Encoder) -> Floats:
        if (key := (example.media_id, example.frame_number, example.box)) not in self._cache:
            frame = LoadedFrame(open_frame(store, example.media_id, example.frame_number))
            (embedding,) = embed_examples(
                self._embedder, [CropRequest(frame, example.box)], encoder
            )
            if embedding is None:
                raise PhotoError(frame.error)
            self._cache[key] = embedding
        return self._cache[key]


def list_labelled_photos(store: Store, *, one_per_burst: bool = False) -> list[SupportPhoto]:
    """Return the selected examples as photos with boxes, for a support file.

    Photos that cannot be reached are left out with a warning. If all are, it raises.

    Args:
        one_per_burst: whether to keep only a class's first example from each burst.
    """
    photos, missing_paths = [], []
    examples = select_examples(store, list_config_ids(store))
    if one_per_burst:
        by_burst = {(example.label, example.burst_id): example for example in reversed(examples)}
        examples = list(by_burst.values())
    for example in examples:
        try:
            photos.append(_open_example(store, example))
        except PhotoError:
            missing_paths.append(example.absolute_path)
    if missing_paths and not photos:
        raise FieldshotError(
            f"the labelled photos are not where they were, such as {missing_paths[0]}; connect "
            "their disk, or run `classify --project` on their new directory"
        )
    if missing_paths:
        logger.warning(
            "%d labelled photo(s) cannot be reached, such as %s",
            len(missing_paths),
            missing_paths[0],
        )
    if not photos:
        logger.warning("%s has no labelled animals", store.path)
    return photos


def list_retracted_photos(store: Store, existing: Iterable[SupportPhoto]) -> list[SupportPhoto]:
    """Return the reachable animals whose label is gone, if `existing` may have them under it."""
    names = {_strip_copy_number(photo.name) for photo in existing}
    photos = []
    for example in read_retracted_examples(store):
        if _strip_copy_number(_get_example_name(example)) in names:
            with suppress(PhotoError):
                photos.append(_open_example(store, example))
    return photos


def write_crops(store: Store, directory: Path) -> tuple[dict[str, list[str]], bool]:
    """Write the examples as JPEG crops into `directory`, for training.

    A burst gives one crop of a class, so that it is never on both sides of an episode.

    Returns:
        The paths by class name, and whether most examples are boxes in frames.
    """
    paths_by_class: dict[str, list[str]] = {}
    photos = list_labelled_photos(store, one_per_burst=True)
    for index, photo in enumerate(photos):
        if photo.label is not None and isinstance(photo.source, Frame):
            path = directory / f"{index}.jpg"
            path.write_bytes(encode_crop(photo.source.crop_box(photo.box, CROP_SIZE)))
            paths_by_class.setdefault(photo.label, []).append(str(path))
    box_count = sum(bool(photo.box) for photo in photos)
    return dict(sorted(paths_by_class.items())), 2 * box_count > len(photos)


@contextmanager
def extract_support_file(store: Store) -> Iterator[Path]:
    """Yield a temporary copy of the project's support file. If it has none, the path is free."""
    with tempfile.TemporaryDirectory(prefix="fieldshot-") as directory:
        path = Path(directory, "support.fieldshot")
        copy_support_file(store, path)
        yield path


def _get_example_name(example: LabelledExample | RetractedExample) -> str:
    return f"{example.label or NEGATIVE_DIRECTORY}/{Path(example.absolute_path).name}"


def _strip_copy_number(name: str) -> str:
    """Return a photo's name without the number that a support set gives to a repeated name."""
    return re.sub(r" \(\d+\)", "", name)


def _open_example(store: Store, example: LabelledExample | RetractedExample) -> SupportPhoto:
    frame = open_frame(store, example.media_id, example.frame_number)
    frame = frame if example.frame_number is None else _compress_frame(frame)
    signature = frame.media.path and get_portable_signature(frame.media.path)
    return SupportPhoto(example.label, _get_example_name(example), frame, signature, example.box)


def _compress_frame(frame: Frame) -> Frame:
    """Return a clip's frame as an in-memory JPEG, so that many take little memory."""
    loaded = LoadedFrame(frame)
    image = loaded.resize_image(loaded.decode_image(_CLIP_FRAME_SIDE_PIXELS))
    return create_frame(encode_crop(np.asarray(image)))
