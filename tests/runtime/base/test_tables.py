"""Tests of tolerant CSV parsing."""

import zipfile

import pytest

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.tables import read_table

COLUMNS = ("label", "scientific_name")


@pytest.mark.parametrize(
    "text",
    [
        "label,scientific_name\rHéron,Ardea cinerea\r",
        '\ufeffsep=;\r\n"Label";"Scientific Name"\r\n"Héron";"Ardea cinerea"\r\n',
        'My "big" list, 2026\n\n\tLABEL\tScientific  name\t\n1\tHéron\xa0\tArdea cinerea\t\t\n',
        'label,notes,scientific_name,label\nHéron,"5"" long,\ngrey",Ardea cinerea,Héron\n',
        'label,notes,scientific_name\nHéron,5" long,Ardea cinerea\n',
    ],
)
def test_read_table_accepts_spreadsheet_dialects(tmp_path, text):
    (path := tmp_path / "a.csv").write_bytes(text.encode())
    (row,) = read_table(path, COLUMNS, 1000)
    assert [row[name] for name in COLUMNS] == ["Héron", "Ardea cinerea"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('title\nlabel,scientific_name\na,b\nc,"d\ne,f\n', "line 4 has a stray quotation"),
        ('label,scientific_name\na,"b\nc,"d, e"\n', "line 2 has a stray quotation"),
        ("label,scientific_name,Label\na,b,\n", "line 2 has two columns named label"),
        ("label,scientific_name\na,b,c\n", "line 2 has more cells"),
    ],
)
def test_read_table_rejects_malformed_rows(tmp_path, text, message):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(FieldshotError, match=message):
        list(read_table(path, COLUMNS, 1000))


def test_read_table_identifies_excel_workbook(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.csv", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", bytes(range(256)))
    with pytest.raises(FieldshotError, match="is a workbook"):
        list(read_table(path, COLUMNS, 1000))
