"""Writing a support file with the embeddings that its typical queries will need."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from fieldshot.runtime.base.files import write_file_atomically
from fieldshot.runtime.detection.detector import create_animal_detector
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.support.enrollment import embed_support
from fieldshot.runtime.support.file import SupportWriter
from fieldshot.runtime.support.heads import SupportHeads
from fieldshot.runtime.support.listing import SupportListing


def save_support(
    listing: SupportListing, embedder: Embedder, path: Path, *, find: str, progress: bool
) -> SupportHeads:
    """Embed `listing` and atomically write it to `path`, which may be the file that it lists.

    The file gets the embeddings of the cascade that photos like its own go through. Those of
    other encoders can be computed from its crops.

    Args:
        find: when to run the animal detector on the photos.
    """
    detector = create_animal_detector(embedder.model, find)
    with (
        write_file_atomically(path, overwrite=True) as stream,
        closing(SupportWriter(stream)) as writer,
    ):
        embedded = embed_support(listing, embedder, detector, progress=progress, writer=writer)
        heads = SupportHeads(embedded, embedder)
        extra_embeddings = dict(heads.support.extra_embeddings)
        for encoder in heads.typical_cascade:
            if (embeddings := heads.get_embeddings(encoder)) is not heads.support.embeddings:
                extra_embeddings[encoder.space_id] = dict(enumerate(embeddings))
        writer.write_support_set(replace(heads.support, extra_embeddings=extra_embeddings))
    return heads
