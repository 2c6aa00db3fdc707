"""Reads, writes and validates the survey forms, which are CSV files beside the project."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from fieldshot.api.labels import ClassNameResolver
from fieldshot.outputs.spreadsheet import format_excel_csv, unescape_formula
from fieldshot.outputs.survey import forms
from fieldshot.outputs.survey.deployments import read_deployments
from fieldshot.project.stations import Station
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import get_portable_signature, write_lines
from fieldshot.runtime.base.tables import read_table
from fieldshot.runtime.base.text import escape_unprintable, normalize_name
from fieldshot.store.database import Store
from fieldshot.store.queries.results import list_published_classes

FormRows = list[dict[str, str]]

FORM_TITLES = {
    forms.DEPLOYMENTS_FORM: "Deployments",
    forms.SPECIES_FORM: "Scientific names",
    forms.SURVEY_FORM: "The survey",
}
# These columns are computed from the project's current state, and the user does not edit them.
_DERIVED_COLUMNS = ("first_photo", "last_photo", "choices", "matched")
# Those that `Decimal` prints unchanged.
_NEGATIVE_NUMBER = re.compile(r"-(0|[1-9]\d*)(\.(?!0{6})\d+)?", re.ASCII)


@dataclass(frozen=True)
class FormProblems:
    """Why the forms are not sufficient for some formats. Each entry is a sentence."""

    effort: list[str]  # for the detection history and the effort
    package: list[str]  # for Camtrap DP


def get_forms_signature(store: Store) -> str:
    """Return a string that changes whenever a form's file does."""
    directory = forms.get_survey_directory(store.path)
    return repr([get_portable_signature(str(directory / name)) for name in FORM_TITLES])


def read_forms(store: Store, stations: Sequence[Station]) -> dict[str, FormRows]:
    """Return each file's rows with all their columns, plus a template row for each missing key."""
    templates = forms.build_form_templates(stations, ClassNameResolver(store).class_names)
    return {
        name: _merge_template(_read_stored_rows(store, name), template)
        for name, template in templates.items()
    }


def write_form(store: Store, name: str, rows: FormRows, previous_rows: FormRows) -> bool:
    """Replace the file `name` with `rows`, if it has the values of `previous_rows` or of `rows`.

    Returns:
        False if it has other values, because it was changed elsewhere. Nothing is written then.
    """
    stored_rows = _read_stored_rows(store, name)
    if name == forms.SPECIES_FORM:
        # The page also displays matched names for the labels that the file does not have yet.
        stored_labels = {row["label"] for row in stored_rows}
        previous_rows = [row for row in previous_rows if row.get("label") in stored_labels]
    stored_cells = _list_entered_cells(name, stored_rows)
    if stored_cells not in (_list_entered_cells(name, cells) for cells in (previous_rows, rows)):
        return False
    _write_rows(store, name, rows)
    return True


def copy_scientific_name(store: Store, old_label: str, new_label: str) -> None:
    """Give `new_label` the scientific name of `old_label`, unless it has or matches its own."""
    species_form = forms.read_species_form(forms.get_survey_directory(store.path))
    name = species_form.get_scientific_name(old_label)
    if name and not species_form.get_scientific_name(new_label):
        rows, new_key = _read_stored_rows(store, forms.SPECIES_FORM), normalize_name(new_label)
        # The old row stays, so that an undo of the rename finds it.
        rows = [row for row in rows if normalize_name(row["label"]) != new_key]
        rows.append({"label": new_label, "scientific_name": name})
        _write_rows(store, forms.SPECIES_FORM, rows)


def find_form_problems(store: Store, stations: Sequence[Station]) -> FormProblems:
    """Run the exports' own readers on the forms, and return their errors."""
    directory = forms.get_survey_directory(store.path)
    station_names = [station.name for station in stations]

    def check_form(name: str, read_form: Callable[[], object]) -> list[str]:
        # The species table may supply every scientific name.
        if name != forms.SPECIES_FORM and not (directory / name).exists():
            return [f"{FORM_TITLES[name]} is not filled in"]
        try:
            read_form()
        except FieldshotError as error:
            return [reword_form_error(store, str(error))]
        return []

    def check_deployments(*, require_location: bool) -> list[str]:
        return check_form(
            forms.DEPLOYMENTS_FORM,
            lambda: read_deployments(directory, station_names, require_location=require_location),
        )

    labels = list_published_classes(store)
    return FormProblems(
        effort=check_deployments(require_location=False),
        package=[
            *check_deployments(require_location=True),
            *check_form(forms.SPECIES_FORM, lambda: forms.read_scientific_names(directory, labels)),
            *check_form(forms.SURVEY_FORM, lambda: forms.read_survey_fields(directory)),
        ],
    )


def reword_form_error(store: Store, message: str) -> str:
    """Return `message` with each form's title on the page in place of its path and line number."""
    directory = forms.get_survey_directory(store.path)
    for name, title in FORM_TITLES.items():
        message = re.sub(rf"{re.escape(str(directory / name))}(, line \d+)?", title, message)
    return escape_unprintable(message)


def _read_stored_rows(store: Store, name: str) -> FormRows:
    path = forms.get_survey_directory(store.path) / name
    if not path.exists():
        return []
    rows = (
        {column: unescape_formula(value) for column, value in row.items() if column}
        for row in read_table(path, forms.FORM_COLUMNS[name][:1], forms.MAX_FORM_BYTES)
    )
    return [row for row in rows if any(row.values())]


def _merge_template(rows: FormRows, form_template: forms.FormTemplate) -> FormRows:
    """Update the derived cells of `rows`, and append the template's rows that they lack."""
    columns = form_template.columns
    rows_by_key: dict[str, FormRows] = {}
    for row in rows:
        rows_by_key.setdefault(normalize_name(row[columns[0]]), []).append(row)
    for cells in form_template.rows:
        template = {
            column: escape_unprintable(str(cell or ""))
            for column, cell in zip(columns, cells, strict=True)
        }
        matching_rows = rows_by_key.get(normalize_name(template[columns[0]]), [])
        if not matching_rows:
            rows.append(template)
        for row in matching_rows:
            row.update({name: template[name] for name in _DERIVED_COLUMNS if name in template})
    return [dict.fromkeys(columns, "") | row for row in rows]


def _write_rows(store: Store, name: str, rows: FormRows) -> None:
    def convert_cell(text: str) -> str | Decimal:
        # As text, a negative coordinate would be escaped like a formula.
        return Decimal(text) if _NEGATIVE_NUMBER.fullmatch(text) else text

    submitted_columns = (column for row in rows for column in row)
    columns = list(dict.fromkeys([*forms.FORM_COLUMNS[name], *submitted_columns]))
    cells = ([convert_cell(row.get(column, "")) for column in columns] for row in rows)
    path = forms.get_survey_directory(store.path) / name
    write_lines(path, format_excel_csv(columns, cells), overwrite=True)


def _list_entered_cells(name: str, rows: Sequence[Mapping[str, str]]) -> list[tuple[str, str, str]]:
    """Return the non-empty editable cells, which new template rows do not change."""
    key_column = forms.FORM_COLUMNS[name][0]
    return sorted(
        (row.get(key_column, ""), column, value)
        for row in rows
        for column, value in row.items()
        if value and column not in (key_column, *_DERIVED_COLUMNS)
    )
