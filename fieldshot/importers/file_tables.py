"""Reads a Timelapse CSV export, a camtrapR record table, and fieldshot's table of events.

Each has a row for a file. The other columns come from a user's template or tags, so they are
recognized by name.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from fieldshot.importers.annotations import (
    MACHINE_REASON,
    UNLABELLED_REASON,
    Annotation,
    AnnotationSet,
    Subject,
    parse_count,
    parse_outcome,
)
from fieldshot.importers.parsing import Row, normalize_column, read_rows
from fieldshot.outputs.counts import COUNT_COLUMNS
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.tables import parse_boolean
from fieldshot.runtime.taxonomy.matching import match_name

# In order of preference, as `normalize_column` spells them.
FILE_COLUMNS = ("bestphoto", "file", "filename", "filepath", "path")
_DIRECTORY_COLUMNS = ("relativepath", "directory")
_STATION_COLUMNS = ("station", "site", "location", "cameralocation")
_TIME_COLUMNS = ("datetimeoriginal", "datetime")
_SPECIES_COLUMNS = (
    "species",
    "speciesname",
    "commonname",
    "speciescommonname",
    "scientificname",
    "speciesid",
    "speciescode",
    "identification",
    "label",
    "animal",
)
# camtrapR prefixes a tag's name with "metadata", and suffixes an event's maximum with "max".
_COUNT_PATTERN = re.compile(
    r"(?:metadata)?(?:total|species|animal|individual|group)?"
    r"(?:count|number|individuals|groupsize|numberofanimals|numanimals)(?:max)?(?P<suffix>\d*)"
    r"|species(?P<infix>\d+)(?:count|n)"
)
_FLAG_COLUMNS = ("empty", "blank", "person", "people", "human", "vehicle")
_COUNTER_CELL_PATTERN = re.compile(r"\d*|true|false", re.IGNORECASE)


@dataclass(frozen=True)
class _Columns:
    """Where a table says what is in a file."""

    species: Sequence[tuple[str, str | None]]  # each column of names, and its column of counts
    counters: Mapping[str, str]  # by column of counts or flags, the name that it stands for


def read_file_table(path: Path, file_column: str, species_columns: Sequence[str]) -> AnnotationSet:
    """Read the table at `path`. Rows that name the same file are subjects of that file.

    Args:
        file_column: the one of `FILE_COLUMNS` that the table has.
        species_columns: the columns that hold the species. If empty, they are inferred.

    Raises:
        FieldshotError: if no column holds the species, or a cell is invalid.
    """
    header, rows = read_rows(path, [file_column])
    is_own_export = file_column == "bestphoto"
    source = AnnotationSet(_name_format(header), has_adjusted_times=is_own_export)
    if tuple(header)[: len(COUNT_COLUMNS)] == COUNT_COLUMNS and not species_columns:
        raise FieldshotError(
            f"{path} has the columns of `--format counts`, which does not say which rows a person "
            "verified. If fieldshot wrote it, import a file from `--format csv` instead. If all "
            "its rows are a person's labels, add --species-column species"
        )
    columns = _find_columns(path, header, rows, species_columns) if rows else _Columns([], {})
    rows_by_path: dict[str, list[tuple[Row, list[Subject]]]] = {}
    for line_number, row in rows:
        if not row[file_column]:
            if any(row.values()):
                source.skipped.add_record("no file is named", f"line {line_number}")
            continue
        file_path = _join_path(_get_first_cell(row, _DIRECTORY_COLUMNS), row[file_column])
        try:
            subjects = list(_parse_subjects(row, columns, is_own_export))
            is_machine = _is_machine_row(row, is_own_export)
        except ValueError as error:
            raise FieldshotError(f"{path}, line {line_number}, has {error}") from error
        if is_machine or not subjects:
            source.skipped.add_record(MACHINE_REASON if subjects else UNLABELLED_REASON, file_path)
        elif any(row == other for other, _ in rows_by_path.setdefault(file_path, [])):
            source.skipped.add_record("the row repeats an earlier one", f"line {line_number}")
        else:
            rows_by_path[file_path].append((row, subjects))
    for file_path, file_rows in rows_by_path.items():
        row = file_rows[0][0]
        time = _get_first_cell(row, _TIME_COLUMNS) or f"{row.get('date', '')} {row.get('time', '')}"
        annotation = Annotation(
            file_path,
            tuple(subject for _, subjects in file_rows for subject in subjects),
            station=_get_first_cell(row, _STATION_COLUMNS),
            time=time.strip(),
        )
        source.annotations.append(annotation)
    return source


def _name_format(header: Mapping[str, str]) -> str:
    if "bestphoto" in header:
        return "table of events"
    if "file" in header and not header.keys().isdisjoint(("relativepath", "deleteflag")):
        return "Timelapse table"
    return "camtrapR record table" if {"directory", "filename"} <= header.keys() else "table"


def _find_columns(
    path: Path,
    header: Mapping[str, str],
    rows: Sequence[tuple[int, Row]],
    requested_columns: Sequence[str],
) -> _Columns:
    """Return the columns of names and of counts: `requested_columns`, or else the usual ones."""

    def is_counter(column: str) -> bool:
        return all(_COUNTER_CELL_PATTERN.fullmatch(row[column]) for _, row in rows)

    counters = {name: name for name in _FLAG_COLUMNS if name in header and is_counter(name)}
    name_columns = []
    for name in requested_columns:
        if (column := normalize_column(name)) not in header:
            raise FieldshotError(
                f"{path} has no column {name}; it has {', '.join(header.values())}"
            )
        if is_counter(column) and not column.startswith("species"):
            counters[column] = name
        else:
            name_columns.append(column)
    if not requested_columns:
        for name in _SPECIES_COLUMNS:
            matches = [column for column in header if re.fullmatch(rf"{name}\d*", column)]
            # "Animal" is as often a flag as a name.
            if matches and not (name == "animal" and is_counter(matches[0])):
                name_columns = matches
                break
        else:
            names = {column: text.replace("_", " ") for column, text in header.items()}
            species_counters = {
                column: name
                for column, name in names.items()
                if is_animal_name(name) and column not in counters and is_counter(column)
            }
            if not species_counters:
                raise FieldshotError(
                    f"{path} has no column that is known to hold the species; name it with "
                    f"--species-column. Its columns are {', '.join(header.values())}"
                )
            counters |= species_counters
    count_columns: dict[str, str] = {}
    for column in header:
        if match := _COUNT_PATTERN.fullmatch(column):
            count_columns.setdefault(match["suffix"] or match["infix"] or "1", column)
    species = []
    for column in name_columns:
        number = re.sub(r"\D", "", column) or "1"
        # A column of counts belongs to one column of names.
        species.append((column, count_columns.pop(number, None)))
    return _Columns(species, counters)


def is_animal_name(name: str) -> bool:
    """Return whether `name`, which may be any word, is the name of an animal taxon."""
    taxon = match_name(name, allow_codes=False)
    return bool(taxon and taxon.is_animal)


def _parse_subjects(row: Row, columns: _Columns, is_own_export: bool) -> Iterator[Subject]:
    """Yield the subjects of one row. A flag adds nothing to a name that says the same."""
    outcomes = set()
    for name_column, count_column in columns.species:
        cell = row[name_column]
        count = parse_count(row[count_column]) if cell and count_column else None
        if is_own_export and cell:
            yield Subject(cell, count)
            continue
        names = _split_names(cell)
        for outcome in map(parse_outcome, names):
            outcomes.add(outcome)
            yield Subject(outcome, count if len(names) == 1 else None)
    for column, name in columns.counters.items():
        is_flag = not row[column].isdigit()
        count = None if is_flag else parse_count(row[column])
        if (count or row[column].lower() == "true") and parse_outcome(name) not in outcomes:
            yield Subject(parse_outcome(name), count)


@lru_cache(maxsize=4096)
def _split_names(cell: str) -> tuple[str, ...]:
    """Return the names in a cell of several choices, as in "deer,elk" but not "Deer, Mule"."""
    names = [name.strip() for name in re.split(r"[;|]|,(?! )", cell) if name.strip()]
    if len(names) == 1 and ", " in cell:
        parts = cell.split(", ")
        is_one_name = is_animal_name(cell) or is_animal_name(" ".join(reversed(parts)))
        if not is_one_name and all(map(is_animal_name, parts)):
            return tuple(parts)
    return tuple(names)


def _is_machine_row(row: Row, is_own_export: bool) -> bool:
    """Return whether the row says that a model classified it. Most tables do not say."""
    if not is_own_export:
        return row.get("classificationmethod", "").lower() == "machine"
    return not parse_boolean(row, "verified")


def _get_first_cell(row: Row, columns: Sequence[str]) -> str:
    return next((row[column] for column in columns if column in row), "")


def _join_path(directory: str, file_name: str) -> str:
    """Return the file's path. Some scripts put the whole of it into the directory column."""
    directory = directory.replace("\\", "/").rstrip("/")
    if not directory or re.search(r"[/\\]", file_name):
        return file_name
    return directory if directory.rpartition("/")[2] == file_name else f"{directory}/{file_name}"
