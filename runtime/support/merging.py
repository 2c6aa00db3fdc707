"""Merging support sets, so that adding the same photos again changes nothing."""

import hashlib
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.support.file import open_crops
from fieldshot.runtime.support.listing import SupportListing, SupportPhoto, list_support
from fieldshot.runtime.support.saving import save_support

logger = logging.getLogger(__name__)


@contextmanager
def deduplicate_support(
    listing: SupportListing,
    embedder: Embedder,
    *,
    retracted: Sequence[SupportPhoto] = (),
    find: str,
    progress: bool,
) -> Iterator[SupportListing]:
    """Embed `listing`, and yield a listing of its distinct examples, valid during the block.

    Examples with identical crops are one example, which has the last one's label. A support file
    keeps nothing else of a photo, and the crop is the same however the photo is named or tagged.

    Args:
        retracted: examples to leave out where they have that label.
        find: when to run the animal detector on the photos.
    """
    with tempfile.TemporaryDirectory(prefix="fieldshot-") as directory:
        path = Path(directory, "merged.fieldshot")
        all_photos = replace(listing, photos=(*listing.photos, *retracted))
        save_support(all_photos, embedder, path, find=find, progress=progress)
        photos, count = list_support(path).photos, len(listing.photos)
        with open_crops(path) as read_crop:
            digests = [hashlib.sha256(read_crop(row)).digest() for row in range(len(photos))]
        rows = list(zip(digests, photos, strict=True))
        retracted_keys = {(digest, photo.label) for digest, photo in rows[count:]}
        distinct: dict[bytes, SupportPhoto] = {}
        for digest, photo in rows[:count]:
            is_repeated = digest in distinct and distinct[digest].label == photo.label
            if not is_repeated and (digest, photo.label) not in retracted_keys:
                distinct[digest] = photo
        labelled_count = len({(digest, photo.label) for digest, photo in rows[:count]})
        if removed_count := labelled_count - len(distinct):
            logger.info("%d example(s) have lost a label that was corrected since.", removed_count)
        result = replace(listing, photos=tuple(distinct.values()))
        if not result.labels:
            raise FieldshotError("no example is left, as all their labels have been withdrawn")
        yield result
