"""How each file was captured, and whether all of it could be read."""

from collections.abc import Iterable, Mapping

from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.media.files import MediaFile
from fieldshot.store.serialization import pack_text, unpack_text


def list_files_without_capture_method(store: Store) -> list[MediaFile]:
    """Return the files with a trigger number whose capture method has not been read."""
    rows = store.execute(
        "SELECT id, absolute_path, stat_signature FROM media "
        "WHERE trigger_number IS NOT NULL AND capture_method IS NULL AND NOT displaced"
    )
    return [MediaFile(media_id, unpack_text(path), signature) for media_id, path, signature in rows]


def save_capture_methods(store: Store, methods: Mapping[int, str | None]) -> None:
    """Store capture methods by media id. None means that the file records none."""
    rows = [(method or "", media_id) for media_id, method in methods.items()]
    with store.transaction():
        store.execute_many("UPDATE media SET capture_method = ? WHERE id = ?", rows)


def save_read_error(store: Store, media_id: int, error: str | None) -> None:
    """Store why only the first part of a clip could be decoded, or None if all of it could."""
    packed_error = None if error is None else pack_text(error)
    store.execute("UPDATE media SET read_error = ? WHERE id = ?", packed_error, media_id)


def mark_incomplete_clips(store: Store, media_ids: Iterable[int]) -> None:
    """Turn a partly decoded clip's empty row into an error, as the rest may show an animal."""
    store.execute(
        "UPDATE predictions SET status = 'error', count = NULL, "
        "error = (SELECT read_error FROM media WHERE id = media_id) WHERE status = 'empty' "
        f"AND media_id IN (SELECT id FROM media WHERE id IN {ID_LIST_SQL} AND read_error NOT NULL)",
        encode_id_list(media_ids),
    )
