"""The support file that a project keeps, stored in chunks."""

from pathlib import Path

from fieldshot.store.database import Store

_CHUNK_BYTES = 1 << 24


def save_support_file(store: Store, path: Path, digest: str) -> None:
    """Replace the project's support file by the one at `path`.

    Args:
        digest: identifies the support set, so that a change invalidates the predictions.
    """
    with store.transaction(), path.open("rb") as stream:
        store.execute("DELETE FROM support_chunks")
        while chunk := stream.read(_CHUNK_BYTES):
            store.execute("INSERT INTO support_chunks (chunk) VALUES (?)", chunk)
        store.set_metadata(support=digest)


def copy_support_file(store: Store, path: Path) -> None:
    """Write the project's support file to the new `path`. If it has none, no file is created."""
    for (chunk,) in store.execute("SELECT chunk FROM support_chunks ORDER BY chunk_index"):
        with path.open("ab") as stream:
            stream.write(chunk)
