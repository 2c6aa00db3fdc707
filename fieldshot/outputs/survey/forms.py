"""Creates and reads the three CSV forms that a user fills in: deployments, species and survey."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fieldshot.outputs.spreadsheet import format_excel_csv, unescape_formula
from fieldshot.project.stations import Station
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import write_lines
from fieldshot.runtime.base.tables import normalize_column_name, read_numbered_rows
from fieldshot.runtime.base.text import escape_unprintable, join_with_and, normalize_name
from fieldshot.runtime.support.class_names import NameMatch
from fieldshot.runtime.taxonomy.matching import match_scientific_name

logger = logging.getLogger(__name__)

DEPLOYMENTS_FORM = "deployments.csv"
SPECIES_FORM = "species.csv"
SURVEY_FORM = "survey.csv"
PERIOD_COLUMNS = ("station", "start", "end")
_LOCATION_COLUMNS = ("latitude", "longitude", "time_zone")
FORM_COLUMNS = {
    DEPLOYMENTS_FORM: (*PERIOD_COLUMNS, *_LOCATION_COLUMNS),
    SPECIES_FORM: ("label", "scientific_name"),
    SURVEY_FORM: ("field", "value"),
}
MAX_FORM_BYTES = 50 * 10**6
# The survey's fields, each with the values that Camtrap DP allows, or with none for free text.
_SURVEY_FIELD_CHOICES = {
    "title": (),
    "contact": (),
    "sampling_design": (
        "simpleRandom",
        "systematicRandom",
        "clusteredRandom",
        "experimental",
        "targeted",
        "opportunistic",
    ),
    "capture_method": ("activityDetection", "timeLapse"),
    "description": (),
    "rights_holder": (),
    "data_license": ("CC0-1.0", "CC-BY-4.0", "CC-BY-NC-4.0"),  # those that GBIF accepts
    "media_license": (),
}
# A package is valid without these, but they are needed to publish it.
PUBLICATION_FIELDS = ("description", "rights_holder", "data_license", "media_license")
_LICENSE_ID_OR_URL = re.compile(r"[-\w.]+|https?://\S+", re.ASCII)
_MAX_NAMES_IN_MESSAGE = 10


class FormTemplate(NamedTuple):
    """The content of a form that is not filled in yet."""

    columns: Sequence[str]
    rows: list[Sequence[object]]


class SpeciesForm(NamedTuple):
    """The entries of the species form."""

    scientific_names: Mapping[str, str]  # by normalized label

    def get_scientific_name(self, label: str) -> str:
        """Return the form's entry for `label`, or else the species table's match, or else ""."""
        entry = self.scientific_names.get(normalize_name(escape_unprintable(label)))
        return entry or match_scientific_name(label) or ""


def get_survey_directory(project_path: Path) -> Path:
    """Return the directory of a project's forms, which is next to the project's file."""
    return project_path.with_name(f"{project_path.stem}-survey")


def build_form_templates(
    stations: Iterable[Station], labels: Iterable[str]
) -> dict[str, FormTemplate]:
    """Return each form's template by file name, with the names, matches and hints filled in."""
    deployment_columns = FORM_COLUMNS[DEPLOYMENTS_FORM]
    blank_cells = ["" for _ in deployment_columns[1:]]
    return {
        DEPLOYMENTS_FORM: FormTemplate(
            [*deployment_columns, "first_photo", "last_photo"],
            [(station.name, *blank_cells, station.first, station.last) for station in stations],
        ),
        SPECIES_FORM: FormTemplate(
            [*FORM_COLUMNS[SPECIES_FORM], "matched"],
            [
                (match.label, match.scientific_name or "", match.describe_match())
                for match in map(NameMatch.from_label, labels)
            ],
        ),
        SURVEY_FORM: FormTemplate(
            [*FORM_COLUMNS[SURVEY_FORM], "choices"],
            [(field, "", " or ".join(choices)) for field, choices in _SURVEY_FIELD_CHOICES.items()],
        ),
    }


def require_forms(
    directory: Path, form_names: Sequence[str], stations: Iterable[Station], labels: Iterable[str]
) -> None:
    """Write a template for each of `form_names` that `directory` lacks.

    Raises:
        FieldshotError: if any was missing and is incomplete, to ask the user to fill it in.
    """
    missing_names = [name for name in form_names if not (directory / name).exists()]
    for name, template in build_form_templates(stations, labels).items():
        if name in missing_names:
            lines = format_excel_csv(template.columns, template.rows)
            write_lines(directory / name, lines, overwrite=False)
            if name == SPECIES_FORM and all(row[1] for row in template.rows):
                logger.info("Check the scientific names that were matched in %s.", directory / name)
                missing_names.remove(name)
    if missing_names:
        raise FieldshotError(
            f"this format needs survey metadata: fill in {join_with_and(missing_names)} in the "
            f"directory {directory}, and run the command again"
        )


def read_scientific_names(directory: Path, labels: Iterable[str]) -> dict[str, str]:
    """Return the scientific name of each of `labels`. Raise FieldshotError if one is missing."""
    species_form = read_species_form(directory)
    scientific_names = {label: species_form.get_scientific_name(label) for label in labels}
    if missing_labels := [label for label, name in scientific_names.items() if not name]:
        raise FieldshotError(
            f"{directory / SPECIES_FORM} has no scientific name for {join_names(missing_labels)}"
        )
    known_keys = {normalize_name(escape_unprintable(label)) for label in scientific_names}
    matched_labels = [
        label
        for label in scientific_names
        if normalize_name(escape_unprintable(label)) not in species_form.scientific_names
    ]
    # A misspelt row leaves its label to the species table, which may give it another name.
    if matched_labels and (unused_keys := sorted(set(species_form.scientific_names) - known_keys)):
        logger.warning(
            "%s has no entry for %s, which the species table names, and its rows for %s match no "
            "label",
            *(directory / SPECIES_FORM, join_names(matched_labels), join_names(unused_keys)),
        )
    return scientific_names


def read_species_form(directory: Path) -> SpeciesForm:
    """Return the species form's entries, which are none if `directory` lacks that form."""
    path = directory / SPECIES_FORM
    rows = read_form_rows(path, FORM_COLUMNS[SPECIES_FORM]) if path.exists() else ()
    entries = (
        (number, normalize_name(row["label"]), row["scientific_name"]) for number, row in rows
    )
    return SpeciesForm(_collect_values(path, entries))


def is_matched_name(label: str, scientific_name: str) -> bool:
    """Return whether `scientific_name` is the species table's for `label`, and not the user's."""
    return scientific_name == match_scientific_name(label)


def read_survey_fields(directory: Path) -> dict[str, str]:
    """Return the survey form's values by field. Raise FieldshotError if one is invalid."""
    path = directory / SURVEY_FORM
    rows = read_form_rows(path, FORM_COLUMNS[SURVEY_FORM])
    entries = ((number, normalize_column_name(row["field"]), row["value"]) for number, row in rows)
    values = _collect_values(path, entries)
    for field, choices in _SURVEY_FIELD_CHOICES.items():
        value = values.get(field, "")
        if not value and field in PUBLICATION_FIELDS:
            values[field] = ""
            continue
        if choices:
            choices_by_lowercase = {choice.lower(): choice for choice in choices}
            value = choices_by_lowercase.get(value.lower().replace(" ", ""), "")
        if not value:
            allowed = f", as {' or '.join(choices)}" if choices else ""
            raise FieldshotError(f"{path} needs the {field}{allowed}")
        values[field] = value
    media_license = values["media_license"]
    if bool(values["data_license"]) != bool(media_license):
        raise FieldshotError(
            f"{path} needs both the data_license and the media_license, or neither"
        )
    if media_license and not _LICENSE_ID_OR_URL.fullmatch(media_license):
        raise FieldshotError(
            f"{path} needs the media_license as an identifier such as CC-BY-4.0 or as a URL, "
            f"not {media_license!r}"
        )
    return values


def join_names(names: Sequence[str]) -> str:
    """Return the first few of `names`, for a message."""
    return ", ".join(names[:_MAX_NAMES_IN_MESSAGE])


def read_form_rows(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells of each row that has a value in any of `columns`.

    Raises:
        FieldshotError: if such a row has none in `columns[0]`, which identifies it.
    """
    for line_number, row in read_numbered_rows(path, columns, MAX_FORM_BYTES):
        if row[columns[0]]:
            yield line_number, {column: unescape_formula(cell) for column, cell in row.items()}
        elif any(row[column] for column in columns):
            raise FieldshotError(f"{path}, line {line_number}: the row has no {columns[0]}")


def _collect_values(path: Path, entries: Iterable[tuple[int, str, str]]) -> dict[str, str]:
    """Return the non-empty values by key, from entries of a line number, a key and a value.

    Raises:
        FieldshotError: if a key has two different values.
    """
    values: dict[str, str] = {}
    for line_number, key, value in entries:
        if value and values.setdefault(key, value) != value:
            raise FieldshotError(
                f"{path}, line {line_number}: {key} is {value!r} here, and {values[key]!r} above"
            )
    return values
