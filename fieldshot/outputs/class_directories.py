"""Copies or links classified photos into one directory for each class."""

import itertools
import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fieldshot.outputs.jsonl import list_verified_labels
from fieldshot.outputs.metadata.position_tags import (
    Patch,
    compute_position_patches,
    iter_patched_chunks,
)
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, find_containing_root, write_file_atomically
from fieldshot.runtime.media.formats.raw_jpeg_pairs import RawJpegPairs
from fieldshot.runtime.types import PLACEHOLDERS, Prediction, split_rows_by_species

logger = logging.getLogger(__name__)

# File systems allow 255.
_MAX_FILE_NAME_BYTES = 240
_UNSAFE_CHARACTER = r'[\x00-\x1f/\\:*?"<>|]|^\.|[. ]$|%(?=[0-9A-F]{2})'
_WINDOWS_DEVICE_INITIAL = r"(?i:^(?=(CON|PRN|AUX|NUL|(COM|LPT)[0-9¹²³]) *(\.|$)).)"
_CHARACTER_TO_ESCAPE = re.compile(f"{_UNSAFE_CHARACTER}|{_WINDOWS_DEVICE_INITIAL}")


def plan_class_directories(
    copy_to: PathLike | None,
    link_to: PathLike | None,
    queries: Sequence[PathLike],
    example_paths: Iterable[PathLike],
) -> list[tuple[Path, bool]]:
    """Return each output directory that was requested, and whether it gets links or copies.

    Raises:
        FieldshotError: if one is a file, or is inside one of `queries` or `example_paths`.
    """
    outputs = [(Path(path), link) for path, link in ((copy_to, False), (link_to, True)) if path]
    input_roles = dict.fromkeys(queries, "new queries") | dict.fromkeys(example_paths, "examples")
    for directory, _ in outputs:
        if directory.exists() and not directory.is_dir():
            raise FieldshotError(f"{directory} is a file, not a directory to sort photos into")
        for input_path, role in input_roles.items():
            if directory.resolve().is_relative_to(Path(input_path).resolve()):
                raise FieldshotError(
                    f"{directory} is inside {input_path}, so later runs would read the sorted "
                    f"photos as {role}; choose another directory"
                )
    return outputs


@dataclass
class Manifest:
    """The copies and links that fieldshot made. A target is relative to the output directory."""

    targets: dict[str, set[str]] = field(default_factory=dict)  # by source path
    verified: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # labels by target


def read_manifest(output_directory: Path) -> Manifest:
    """Return the manifest of `output_directory`, which is empty if it is missing or corrupt."""
    with suppress(OSError, ValueError):
        saved = json.loads(_get_manifest_path(output_directory).read_text())
        # The manifest of release 0.3.0 is only the targets.
        targets = {source: set(paths) for source, paths in saved.get("targets", saved).items()}
        return Manifest(targets, saved.get("verified", {}))
    return Manifest()


def _get_manifest_path(output_directory: Path) -> Path:
    """Return a path outside `output_directory`, so that the directory contains only photos."""
    directory = output_directory.resolve()
    return directory.parent / f".{directory.name}.sorted"


class ClassDirectoryWriter:
    """A context manager that puts each file into the subdirectory of each of its outcomes.

    It replaces or removes only the unmodified copies and links that it created, which it
    records in a manifest. A file that fails does not stop the others: the first failure is raised
    on exit.

    Args:
        output_directory: the parent of the class directories.
        roots: a file keeps its path relative to the first of these that contains it.
        labels: the known class names. They get their directory names first, in sorted order.
        link: whether to create symbolic links instead of copies.
        gps: whether copies keep their GPS tags.
    """

    def __init__(
        self,
        output_directory: Path,
        roots: Sequence[Path],
        labels: Iterable[str],
        *,
        link: bool,
        gps: bool = False,
    ) -> None:
        self._output_directory = output_directory.resolve()
        self._roots = roots
        self._link = link
        self._gps = gps
        # The files whose copies may have GPS tags that could not be erased.
        self._unsupported_sources: list[Path] = []
        self._raw_jpeg_pairs = RawJpegPairs()
        self._labels_by_folded_name: dict[str, str] = {}
        for label in sorted(labels):
            self._assign_directory_name(label)
        self._failures: list[str] = []
        self._added_file_names: set[str] = set()
        manifest = read_manifest(output_directory)
        self._manifest, self._verified_labels = manifest.targets, manifest.verified

    def __enter__(self) -> "ClassDirectoryWriter":
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if self._link:
            self._remove_links_to_moved_files()
        self._save_manifest()
        if self._unsupported_sources:
            logger.warning(
                "%d file(s) were copied into %s with any GPS tags that they have, because their "
                "format is unsupported or their metadata is corrupt, such as %s",
                len(self._unsupported_sources),
                self._output_directory,
                self._unsupported_sources[0],
            )
        if self._failures and not exception_type:
            raise FieldshotError(
                f"the results are written, but {len(self._failures)} photo(s) could not be sorted "
                f"into {self._output_directory}: {self._failures[0]}"
            )

    def add_file(self, predictions: Sequence[Prediction]) -> None:
        """Copy or link one file, and its raw files, given all of that file's `predictions`."""
        predictions = split_rows_by_species(predictions)
        outcomes = {row.outcome for row in predictions if row.status != "error"}
        # Users delete the empty directory, so a video goes there only if every frame is empty.
        if any(row.status != "empty" for row in predictions):
            outcomes.discard(PLACEHOLDERS["empty"])
        if not outcomes:
            return
        path = Path(os.path.abspath(predictions[0].path or ""))
        if not path.is_file():
            logger.warning("%s no longer exists, and was not sorted", predictions[0].path)
            return
        root = find_containing_root(path, self._roots)
        labels_by_directory = {
            self._assign_directory_name(outcome): list_verified_labels(
                row for row in predictions if row.outcome == outcome
            )
            for outcome in sorted(outcomes)
        }
        for source in (path, *map(Path, self._raw_jpeg_pairs.find_raw_files(str(path)))):
            try:
                patches = [] if self._link or self._gps else compute_position_patches(source)
                if patches is None:
                    self._unsupported_sources.append(source)
                relative_path = source.relative_to(root)
                labels_by_target = {
                    self._create_target(source, name / relative_path, patches or []): labels
                    for name, labels in labels_by_directory.items()
                }
                self._verified_labels |= labels_by_target
                self._remove_targets(source, kept_targets=set(labels_by_target))
                self._added_file_names.add(source.name)
            except (OSError, FieldshotError) as error:
                self._failures.append(f"{source} ({error})")

    def _assign_directory_name(self, label: str) -> str:
        """Return the directory name of `label`, numbered if another label's differs only in case.

        Windows and macOS treat "Fox" and "fox" as one directory.
        """
        base_name = name = escape_file_name(label)
        for number in itertools.count(2):
            folded_name = unicodedata.normalize("NFC", name).casefold()
            if self._labels_by_folded_name.setdefault(folded_name, label) == label:
                break
            name = f"{base_name} ({number})"
        return name

    def _create_target(self, source: Path, preferred_path: Path, patches: Sequence[Patch]) -> str:
        """Copy or link `source`, unless an identical file is there, and return the target's path.

        Both that path and `preferred_path` are relative to the output directory. The name gets a
        number if a different file has it. `patches` are applied to a copy.
        """
        numbered_paths = (
            preferred_path.with_stem(f"{preferred_path.stem} ({number})")
            for number in itertools.count(2)
        )
        for relative_path in map(str, itertools.chain([preferred_path], numbered_paths)):
            target = self._output_directory / relative_path
            is_broken_link = target.is_symlink() and not target.exists()
            if is_broken_link and relative_path in self._manifest.get(os.readlink(target), ()):
                self._remove_targets(Path(os.readlink(target)), kept_targets=set())
            if not os.path.lexists(target):
                break
            if _has_patched_content(target, source, patches):
                # A link that predates the manifest is adopted.
                if target.is_symlink() and target.readlink() == source:
                    self._manifest.setdefault(str(source), set()).add(relative_path)
                return relative_path
            # An earlier run may have made this target with the other setting of `gps`.
            recorded_targets = self._manifest.get(str(source), set())
            if relative_path in recorded_targets:
                self._remove_targets(source, kept_targets=recorded_targets - {relative_path})
                if not os.path.lexists(target):
                    break
        if self._link:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source)
        else:
            _copy_file(source, target, patches)
        self._manifest.setdefault(str(source), set()).add(relative_path)
        return relative_path

    def _remove_targets(self, source: Path, *, kept_targets: set[str]) -> None:
        """Remove the other links and unmodified copies of `source`, and directories left empty."""
        for relative_path in self._manifest.get(str(source), set()) - kept_targets:
            target = self._output_directory / relative_path
            self._manifest[str(source)].remove(relative_path)
            with suppress(OSError):
                if not _is_link_or_copy(target, source):
                    continue
                if target.parent.resolve().is_relative_to(self._output_directory):
                    target.unlink()
                    for directory in list(Path(relative_path).parents)[:-1]:
                        (self._output_directory / directory).rmdir()

    def _remove_links_to_moved_files(self) -> None:
        """Remove the links to missing files whose names this run has added from another path."""
        missing_sources = [source for source in self._manifest if not os.path.exists(source)]
        for source in missing_sources:
            if os.path.basename(source) in self._added_file_names:
                self._remove_targets(Path(source), kept_targets=set())

    def _save_manifest(self) -> None:
        targets = {source: sorted(paths) for source, paths in self._manifest.items() if paths}
        verified = {
            path: labels
            for path in itertools.chain.from_iterable(targets.values())
            if (labels := self._verified_labels.get(path))
        }
        manifest_path = _get_manifest_path(self._output_directory)
        try:
            with write_file_atomically(manifest_path, overwrite=True) as stream:
                stream.write(json.dumps({"targets": targets, "verified": verified}).encode())
        except (OSError, FieldshotError) as error:
            logger.warning(
                "cannot save the list of sorted photos, so a later run will not move them: %s",
                error,
            )


def escape_file_name(label: str, max_bytes: int = _MAX_FILE_NAME_BYTES) -> str:
    """Return `label` as a file or directory name that is valid on every operating system.

    Unsafe characters are percent-encoded, so different labels stay different. A name longer than
    `max_bytes` is truncated, and "~" is appended.
    """
    name = _CHARACTER_TO_ESCAPE.sub(lambda match: f"%{ord(match[0]):02X}", label) or "%"
    encoded = os.fsencode(name)
    return name if len(encoded) <= max_bytes else encoded[:max_bytes].decode(errors="ignore") + "~"


def _copy_file(source: Path, target: Path, patches: Sequence[Patch]) -> None:
    """Copy `source` with `patches` and its timestamps to `target`, which must not exist."""
    with write_file_atomically(target, overwrite=False) as writer:
        writer.writelines(iter_patched_chunks(source, patches))
    source_stat = source.stat()
    os.utime(target, ns=(source_stat.st_atime_ns, source_stat.st_mtime_ns))


def _has_patched_content(target: Path, source: Path, patches: Sequence[Patch]) -> bool:
    """Return whether `target` is a file with the content of `source` after `patches`."""
    if not target.is_file() or target.stat().st_size != source.stat().st_size:
        return False
    with target.open("rb") as stream:
        chunks = iter_patched_chunks(source, patches)
        return all(stream.read(len(chunk)) == chunk for chunk in chunks)


def _is_link_or_copy(target: Path, source: Path) -> bool:
    """Return whether `target` links to `source`, or is a copy with or without its GPS tags."""
    if target.is_symlink():
        return target.readlink() == source
    return not target.samefile(source) and (
        _has_patched_content(target, source, [])
        or _has_patched_content(target, source, compute_position_patches(source) or [])
    )
