"""Access to the files on disk that a store's media ids refer to."""

from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.base.files import get_portable_signature
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.inputs import load_still_frame
from fieldshot.store.database import Store
from fieldshot.store.media.identity import read_file_identity
from fieldshot.store.media.matching import get_media
from fieldshot.store.serialization import unpack_text


def locate_media_file(store: Store, media_id: int) -> str:
    """Return the absolute path of the file or of a copy of it.

    Raises:
        PhotoError: if none of them is there. One that has changed is read, as it may be tagged.
    """
    changed_paths = []
    for packed_path, signature in store.execute(
        "SELECT absolute_path, stat_signature FROM media WHERE id = ?1 UNION ALL "
        "SELECT absolute_path, stat_signature FROM media_copies WHERE media_id = ?1",
        media_id,
    ):
        path = unpack_text(packed_path)
        if signature and get_portable_signature(path) == signature:
            return path
        changed_paths.append(path)
    for path in changed_paths:
        if get_media(store, media_id).has_payload(read_file_identity(path).fingerprint):
            return path
    raise PhotoError("the photo is not where it was")


def open_frame(store: Store, media_id: int, frame_number: int | None) -> Frame:
    """Return a stored photo, or one frame of a stored clip. Raise PhotoError if it is missing."""
    return load_still_frame(locate_media_file(store, media_id), frame_number)
