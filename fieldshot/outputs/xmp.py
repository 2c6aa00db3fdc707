"""Writes keywords to XMP sidecars for digiKam, darktable and Lightroom. Photos are not modified."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from xml.parsers.expat import ExpatError

from fieldshot.outputs.jsonl import list_verified_labels
from fieldshot.outputs.metadata.embedded import read_embedded_metadata
from fieldshot.outputs.metadata.keywords import (
    ADDED_KEYWORDS,
    COMMA_SUBSTITUTE,
    FLAT_KEYWORDS,
    HIERARCHICAL_KEYWORDS,
    MAX_SIDECAR_BYTES,
    ROOT_KEYWORD,
    WRITTEN_ROWS,
    KeywordPath,
    build_outcome_path,
    find_sidecars,
    is_fieldshot_path,
    restore_commas,
)
from fieldshot.outputs.metadata.position_tags import erase_xmp_positions
from fieldshot.outputs.metadata.taxon_keywords import build_taxon_paths
from fieldshot.outputs.metadata.xmp_document import (
    XmpDocument,
    XmpProperty,
    get_item_texts,
    get_text,
)
from fieldshot.outputs.survey.forms import SpeciesForm
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import find_containing_root, write_file_atomically
from fieldshot.runtime.media.formats.names import get_extension
from fieldshot.runtime.media.formats.raw_jpeg_pairs import RawJpegPairs
from fieldshot.runtime.types import Prediction, split_by_species

_KEYWORD_PROPERTIES = (FLAT_KEYWORDS, ADDED_KEYWORDS, WRITTEN_ROWS, *HIERARCHICAL_KEYWORDS.values())
_RATING = XmpProperty("http://ns.adobe.com/xap/1.0/", "xmp", "Rating")
_DARKTABLE_NAMESPACE = "http://darktable.sf.net/"


def write_sidecars(
    predictions: Iterable[Prediction],
    roots: Sequence[Path],
    output_directory: Path | None,
    *,
    short_names: bool,
    species_form: SpeciesForm | None = None,
) -> int:
    """Create or update each file's sidecar, and return the number of files that have one.

    Args:
        predictions: the rows, in path order, with absolute paths.
        roots: the query directories, whose trees are mirrored below `output_directory`.
        output_directory: None puts each sidecar next to its photo.
        short_names: whether to name a sidecar IMG_1.xmp instead of IMG_1.JPG.xmp.
        species_form: scientific names that override the species table's.

    Raises:
        FieldshotError: if a sidecar could not be written, after all the others were.
    """
    file_count = 0
    failures = []
    species_form = species_form or SpeciesForm({})
    predictions = chain.from_iterable(map(split_by_species, predictions))
    # A photo and a video with the same stem share a short-named sidecar. They are consecutive in
    # path order, so only the latest such sidecar is kept.
    shared_sidecar_rows: dict[Path, list[Prediction]] = {}
    raw_jpeg_pairs = RawJpegPairs()
    for path, group in groupby(predictions, lambda row: row.path or ""):
        rows = [row for row in group if row.status != "error"]
        if not rows:
            continue
        photos = sources = [Path(path), *map(Path, raw_jpeg_pairs.find_raw_files(path))]
        if output_directory:
            root = find_containing_root(photos[0], roots)
            mirrored_root = output_directory / root.name if len(roots) > 1 else output_directory
            photos = [mirrored_root / photo.relative_to(root) for photo in photos]
        try:
            sources_by_sidecar: dict[Path, list[Path]] = {}
            for source, photo in zip(sources, photos, strict=True):
                for sidecar in _list_sidecar_paths(photo, short_names):
                    sources_by_sidecar.setdefault(sidecar, []).append(source)
            for sidecar, sidecar_sources in sources_by_sidecar.items():
                if sidecar.stem == photos[0].stem:
                    shared_sidecar_rows = {sidecar: shared_sidecar_rows.get(sidecar, []) + rows}
                sidecar_rows = shared_sidecar_rows.get(sidecar, rows)
                _update_sidecar(
                    sidecar, sidecar_rows, sidecar_sources, species_form, gps=not output_directory
                )
            file_count += 1
        except (OSError, ExpatError, ValueError, FieldshotError) as error:
            failures.append(f"{path} ({error})")
    if failures:
        raise FieldshotError(
            f"{file_count} photo(s) have their sidecars, but those of {len(failures)} could not be "
            f"updated and are unchanged, such as that of {failures[0]}"
        )
    return file_count


def _list_sidecar_paths(photo: Path, short_names: bool) -> list[Path]:
    """Return the existing sidecars of `photo` by either naming convention, and any to create."""
    existing = find_sidecars(photo)
    if short_names:
        return [*existing, photo.with_name(f"{photo.stem}.xmp")]
    return existing or [photo.with_name(f"{photo.name}.xmp")]


def _update_sidecar(
    path: Path,
    rows: Sequence[Prediction],
    sources: Sequence[Path],
    species_form: SpeciesForm,
    *,
    gps: bool,
) -> None:
    """Set the keywords of `rows` in the sidecar at `path`, and write it only if it changes.

    Photo managers prefer a sidecar to the photo's own metadata, so a sidecar that has no user
    data starts from that metadata.

    Args:
        sources: the files that the sidecar describes.
        gps: whether a position in their XMP is copied too.
    """
    if path.exists() and path.stat().st_size > MAX_SIDECAR_BYTES:
        raise ValueError(f"the sidecar is larger than {MAX_SIDECAR_BYTES // 10**6} MB")
    old_content = path.read_bytes() if path.exists() else b""
    if _has_user_data(XmpDocument(old_content)):
        document = XmpDocument(old_content)
    else:
        document = _create_document(sources, gps=gps)
    _set_keywords(document, _build_keyword_paths(rows, species_form))
    document.set_text(document.ensure_property(WRITTEN_ROWS), _format_written_rows(rows))
    new_content = document.to_bytes()
    if new_content != old_content:
        with write_file_atomically(path, overwrite=True) as stream:
            stream.write(new_content)


def _create_document(sources: Sequence[Path], *, gps: bool) -> XmpDocument:
    """Return the first valid XMP in `sources`, plus their IPTC keywords and EXIF rating."""
    records = [read_embedded_metadata(source) for source in sources]
    document = XmpDocument()
    for xmp in (record.xmp for record in records if record.xmp):
        with suppress(ExpatError, ValueError):
            document = XmpDocument(xmp if gps else erase_xmp_positions(xmp))
            break
    # An exported photo's edit history is already applied to its pixels, and extended XMP is only
    # in the photo.
    document.remove_properties(
        lambda namespace, name: (
            name == "HasExtendedXMP"
            or (namespace == _DARKTABLE_NAMESPACE and name != "colorlabels")
        )
    )
    for record in records:
        if record.iptc_keywords:
            container = document.ensure_container(FLAT_KEYWORDS)
            document.replace_items(container, [], record.iptc_keywords)
        if record.exif_rating and not get_text(element := document.ensure_property(_RATING)):
            document.set_text(element, str(record.exif_rating))
    return document


def _has_user_data(document: XmpDocument) -> bool:
    """Return whether `document` has anything but fieldshot's keywords. It may be modified."""
    keyword_properties = {(item.namespace, item.name) for item in _KEYWORD_PROPERTIES}
    if not keyword_properties.issuperset(document.list_properties()):
        return True
    flat_keywords = get_item_texts(document.ensure_container(FLAT_KEYWORDS))
    return not set(flat_keywords) <= _read_added_keywords(document) or any(
        not is_fieldshot_path(levels)
        for separator in HIERARCHICAL_KEYWORDS
        for levels in _read_keyword_paths(document, separator)
    )


def _set_keywords(document: XmpDocument, new_paths: Sequence[KeywordPath]) -> None:
    """Replace the keywords that fieldshot wrote earlier by `new_paths`."""
    old_paths = {
        separator: _read_keyword_paths(document, separator) for separator in HIERARCHICAL_KEYWORDS
    }
    all_old_paths = [levels for paths in old_paths.values() for levels in paths]
    user_paths = [levels for levels in all_old_paths if not is_fieldshot_path(levels)]
    user_keywords = _set_flat_keywords(document, all_old_paths, new_paths)
    for separator, xmp_property in HIERARCHICAL_KEYWORDS.items():
        container = document.ensure_container(xmp_property)
        prefix = ROOT_KEYWORD + separator
        old_keywords = [text for text in get_item_texts(container) if text.startswith(prefix)]
        missing_paths = _list_missing_paths(old_paths[separator], user_paths, user_keywords)
        new_keywords = [separator.join(levels) for levels in (*missing_paths, *new_paths)]
        if separator == "|":
            new_keywords = [text.replace(",", COMMA_SUBSTITUTE) for text in new_keywords]
        document.replace_items(container, old_keywords, new_keywords)


def _build_keyword_paths(
    rows: Sequence[Prediction], species_form: SpeciesForm
) -> list[KeywordPath]:
    """Return the hierarchical keywords that describe `rows`."""
    status = "verified" if all(row.verified for row in rows) else "unverified"
    paths = [*(build_outcome_path(row.outcome) for row in rows), (ROOT_KEYWORD, "Status", status)]
    return paths + [path for row in rows for path in build_taxon_paths(row, species_form)]


def _format_written_rows(rows: Sequence[Prediction]) -> str:
    """Return the value of `WRITTEN_ROWS` for `rows`, in which each file's are consecutive."""
    verified = {
        get_extension(path or ""): list_verified_labels(file_rows)
        for path, file_rows in groupby(rows, lambda row: row.path)
    }
    unverified = sorted({row.outcome for row in rows if not row.verified})
    return json.dumps({"verified": verified, "unverified": unverified})


def _set_flat_keywords(
    document: XmpDocument, old_paths: Sequence[KeywordPath], new_paths: Sequence[KeywordPath]
) -> list[str]:
    """Replace fieldshot's flat keywords by the species in `new_paths`, and return the user's."""
    container = document.ensure_container(FLAT_KEYWORDS)
    texts = get_item_texts(container)
    generated = _read_added_keywords(document)
    # darktable rewrites the flat keywords as all the levels of the hierarchical ones.
    if ROOT_KEYWORD in texts:
        generated |= {level for path in old_paths if is_fieldshot_path(path) for level in path}
    generated -= {level for path in old_paths if not is_fieldshot_path(path) for level in path}
    user_keywords = [text for text in map(restore_commas, texts) if text and text not in generated]
    species = sorted({path[2] for path in new_paths if path[1] == "Species"} - set(user_keywords))
    old_keywords = [text for text in texts if restore_commas(text) in generated]
    document.replace_items(container, old_keywords, species)
    if not get_item_texts(container) and (parent := container.parentNode) and parent.parentNode:
        parent.parentNode.removeChild(parent)
    document.set_text(document.ensure_property(ADDED_KEYWORDS), json.dumps(species))
    return user_keywords


def _list_missing_paths(
    field_paths: Sequence[KeywordPath],
    user_paths: Sequence[KeywordPath],
    flat_keywords: Sequence[str],
) -> list[KeywordPath]:
    """Return the user's keywords that one hierarchical field lacks.

    A program that finds its hierarchical field ignores the other fields, and then overwrites them.

    Args:
        field_paths: the keywords of that field.
        user_paths: the user's keywords in all the hierarchical fields.
        flat_keywords: the user's flat keywords.
    """
    levels = {level for path in field_paths if not is_fieldshot_path(path) for level in path}
    # A keyword that remains only in the other hierarchical field was deleted by the user.
    missing_paths = [
        path
        for path in user_paths
        if path[-1] not in levels and (path[-1] in flat_keywords or not field_paths)
    ]
    levels.update(*missing_paths)
    return missing_paths + [(keyword,) for keyword in flat_keywords if keyword not in levels]


def _read_keyword_paths(document: XmpDocument, separator: str) -> list[KeywordPath]:
    """Return the keywords in the hierarchical field whose levels are joined by `separator`."""
    texts = get_item_texts(document.ensure_container(HIERARCHICAL_KEYWORDS[separator]))
    return [tuple(restore_commas(text).split(separator)) for text in texts if text]


def _read_added_keywords(document: XmpDocument) -> set[str]:
    return set(json.loads(get_text(document.ensure_property(ADDED_KEYWORDS)) or "[]"))
