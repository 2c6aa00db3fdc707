"""Embeds the boxes that a user has drawn, so that they can serve as examples."""

from contextlib import suppress

from fieldshot.project.rescoring import list_compatible_config_ids
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.store.database import Store
from fieldshot.store.media.frames import open_frame
from fieldshot.store.queries.review import (
    get_last_label_id,
    insert_drawn_box,
    list_unembedded_drawn_boxes,
)


def embed_drawn_boxes(store: Store, embedder: Embedder, after_label_id: int) -> int:
    """Embed and store the drawn boxes of the labels whose id is above `after_label_id`.

    A box whose photo cannot be read is skipped.

    Returns:
        The id of the newest label, to pass as `after_label_id` in the next call.
    """
    last_label_id = get_last_label_id(store)
    config_ids = list_compatible_config_ids(store, embedder.model)
    for drawn_box in list_unembedded_drawn_boxes(store, after_label_id, config_ids):
        with suppress(PhotoError):
            frame = open_frame(store, drawn_box.media_id, drawn_box.frame_number)
            encoder = embedder.model.get_comparison_encoder(is_crop=drawn_box.box is not None)
            insert_drawn_box(store, drawn_box, embedder.embed_crop(frame, drawn_box.box, encoder))
    return last_label_id
