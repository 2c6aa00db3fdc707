"""Tests of which cells an import applies, and to which animal. No model runs in them."""

import json
import re
import shutil
from pathlib import Path

import pytest

import fieldshot
from fieldshot.api.labels import import_corrections, import_file_labels
from fieldshot.runtime.types import Candidate, Prediction
from fieldshot.store.connection import open_project
from fieldshot.store.labels import Label, add_labels
from fieldshot.store.media.cameras import add_camera, set_media_camera
from fieldshot.store.predictions import read_predictions, save_file_predictions
from tests.helpers import edit_csv, read_csv, write_csv

LEFT, MIDDLE, RIGHT = ((left, 0.1, 0.2, 0.2) for left in (0.0, 0.35, 0.7))
TIME = "2026-05-01T10:00:00-07:00"
TABLE = Path("r.csv")


def predict_rows(project, media_id, *boxes, count=1):
    """Replace a photo's predictions by a fake row of elk for each box, or by an empty row."""
    fields = {"top": (Candidate("elk", 0.9),), "status": "named", "count": count, "time": TIME}
    rows = [Prediction("", "elk", 0.9, 0.8, box=box, **fields) for box in boxes]
    rows = rows or [Prediction("", status="empty", count=0, time=TIME)]
    with open_project(project.path) as store:
        save_file_predictions(store, media_id, rows, None)


def create_project(name):
    """Return a project of camA/1.JPG to camA/4.JPG, each with one elk."""
    with open_project(Path(name), create=True) as store:
        store.set_metadata(labels=["elk"], options={"each_animal": True})
        camera_id = add_camera(store, "camA", "camA").camera_id
        for number in range(1, 5):
            path = Path("camA", f"{number}.JPG")
            store.execute(
                "INSERT INTO media (content_digest, absolute_path, path) VALUES (?, ?, ?)",
                *(bytes([number]) * 16, bytes(path.absolute()), bytes(path)),
            )
            set_media_camera(store, number, camera_id)
    project = fieldshot.Project(name)
    for number in range(1, 5):
        predict_rows(project, number, LEFT)
    return project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project of fake predictions, whose results are in TABLE."""
    monkeypatch.chdir(tmp_path)
    project = create_project("season.db")
    project.write(TABLE)
    return project


def list_labels(project):
    """Return the verified rows as text, such as "1 elk 2" for two elk in 1.JPG."""
    rows = (row for row in project.rows() if row.verified)
    return sorted(f"{Path(row.path).stem} {row.outcome} {row.count}" for row in rows)


def import_edits(project, changes, path=TABLE):
    return project.label(edit_csv(path, {f"{key}.JPG": cells for key, cells in changes.items()}))


def import_text(project, name, text, **options):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)
    return project.label(name, **options)


def convert_to_release_format(path):
    """Give a table the `written` cells of release 0.3.0."""
    rows = read_csv(path)
    write_csv(path, [row | {"written": "_".join(row["written"].split("_")[:4])} for row in rows])


@pytest.fixture(params=["current", "0.3.0"])
def write_table(request, project):
    """A function that writes TABLE again in either format. It has been called once."""

    def write_table():
        project.write(TABLE, overwrite=True)
        if request.param == "0.3.0":
            convert_to_release_format(TABLE)

    write_table()
    return write_table


@pytest.mark.parametrize("name", ["r.csv", "renamed.csv"])
def test_second_import_applies_only_new_edits(project, write_table, name, caplog):
    import_edits(project, {1: {"label": "bobcat"}})
    import_text(project, "expert.csv", "path,label\n1.JPG,lynx\n")
    path = write_csv(Path(name), read_csv(TABLE)[::-1])
    import_edits(project, {2: {"label": "deer"}}, path)
    assert list_labels(project) == ["1 lynx 1", "2 deer 1"]
    assert "have been replaced since" in caplog.text
    import_edits(project, {1: {"count": "3"}}, path)
    assert list_labels(project) == ["1 lynx 3", "2 deer 1"]
    project.label(path, repeated="apply")
    assert list_labels(project) == ["1 bobcat 3", "2 deer 1"]


def test_typing_the_written_value_again_is_an_edit(project, write_table):
    import_edits(project, {1: {"label": "bobcat", "count": "2", "time": "2026-06-02 08:00:00"}})
    edit_csv(TABLE, {"1.JPG": {"label": "elk", "count": "1", "time": "2026-05-01 10:00:00"}})
    with pytest.raises(fieldshot.FieldshotError, match="2 correction"):
        project.write(TABLE, overwrite=True)
    project.label(TABLE)
    assert list_labels(project) == ["1 elk 1"]
    assert next(project.rows()).time == TIME


def test_copies_do_not_revert_each_other(project, write_table):
    copy_path = shutil.copy(TABLE, Path("copy.csv"))
    import_edits(project, {1: {"label": "bobcat"}, 3: {"label": "bobcat"}})
    import_edits(project, {2: {"label": "deer"}, 3: {"verified": "true"}}, copy_path)
    assert list_labels(project) == ["1 bobcat 1", "2 deer 1", "3 elk 1"]


def test_another_copy_at_the_same_path_is_refused(project):
    original = TABLE.read_bytes()
    import_edits(project, {1: {"label": "bobcat"}, 2: {"label": "bobcat"}})
    TABLE.write_bytes(original)
    with pytest.raises(fieldshot.FieldshotError, match="another person's copy"):
        import_edits(project, {3: {"label": "deer"}})


@pytest.mark.parametrize(
    ("repeated", "expected_label", "expected_time"),
    [("skip", "1 bobcat 2", "2026-06-02T08:00:00-07:00"), ("apply", "1 elk 1", TIME)],
)
@pytest.mark.parametrize("shared_edits", [{}, {4: {"label": "fox"}}])
def test_older_copy_with_new_edits_needs_a_policy(
    project, write_table, shared_edits, repeated, expected_label, expected_time, caplog
):
    import_edits(project, shared_edits)
    older_copy = TABLE.read_bytes()
    import_edits(project, {1: {"label": "bobcat", "count": "2", "time": "2026-06-02 08:00:00"}})
    labels = list_labels(project)
    TABLE.write_bytes(older_copy)
    description = "line 2 (camA/1.JPG): from bobcat (2) to elk"
    with pytest.raises(fieldshot.FieldshotError, match=re.escape(description)):
        import_edits(project, {3: {"label": "deer"}})
    assert list_labels(project) == labels
    project.label(TABLE, repeated=repeated)
    assert description in caplog.text
    assert project.label(TABLE).changed == 0
    assert list_labels(project) == [expected_label, "3 deer 1", *labels[1:]]
    assert next(project.rows()).time == expected_time


@pytest.mark.parametrize(
    ("first_cells", "second_cells"),
    [
        ({"label": "bobcat"}, {"label": "lynx"}),
        ({}, {"count": "3"}),
        ({}, {"counts": "deer=1, elk=2"}),
        ({}, {"time": "2026-06-02 08:00:00"}),
    ],
)
def test_older_copy_reverts_no_kind_of_cell(project, first_cells, second_cells):
    import_edits(project, {1: first_cells})
    older_copy = TABLE.read_bytes()
    import_edits(project, {1: second_cells})
    expected_row = next(project.rows())
    TABLE.write_bytes(older_copy)
    with pytest.raises(fieldshot.FieldshotError, match=r"older copy.*\n  line 2 "):
        import_edits(project, {3: {"verified": "true"}})
    project.label(TABLE, repeated="skip")
    assert next(project.rows()) == expected_row


def test_skip_applies_the_new_cell_of_a_reverted_row(project):
    older_copy = TABLE.read_bytes()
    import_edits(project, {1: {"label": "bobcat"}})
    TABLE.write_bytes(older_copy)
    project.label(edit_csv(TABLE, {"1.JPG": {"count": "4"}}), repeated="skip")
    assert list_labels(project) == ["1 bobcat 4"]


def test_older_plain_table_at_the_same_path_needs_a_policy(project):
    for label in ("bobcat", "lynx"):
        import_text(project, "a.csv", f"path,label\n1.JPG,{label}\n")
    with pytest.raises(fieldshot.FieldshotError, match="from lynx to bobcat"):
        import_text(project, "a.csv", "path,label\n1.JPG,bobcat\n2.JPG,deer\n")
    project.label("a.csv", repeated="skip")
    assert list_labels(project) == ["1 lynx 1", "2 deer 1"]


@pytest.mark.parametrize("other_edits", [{}, {3: {"label": "deer"}}])
def test_retyped_answer_is_applied_and_reported_by_row(project, other_edits, caplog):
    import_edits(project, {1: {"label": "bobcat"}, 2: {"label": "fox"}})
    import_edits(project, {1: {"label": "elk"}} | other_edits)
    assert list_labels(project)[:2] == ["1 elk 1", "2 fox 1"]
    assert "line 2 (camA/1.JPG): from bobcat to elk" in caplog.text
    project.undo()
    project.label(TABLE, repeated="skip")
    assert list_labels(project)[:2] == ["1 bobcat 1", "2 fox 1"]


@pytest.mark.parametrize("is_undone", [False, True])
def test_confirmed_or_undone_reversion_is_no_sign_of_a_copy(project, is_undone):
    import_edits(project, {1: {"label": "bobcat"}})
    if is_undone:
        import_edits(project, {1: {"label": "elk"}})
        project.undo()
    cells = {} if is_undone else {"label": "elk", "verified": "true"}
    import_edits(project, {1: cells, 2: {"label": "deer"}})
    assert list_labels(project) == ["1 elk 1", "2 deer 1"]


@pytest.mark.parametrize(("row_id", "box"), [("u1", LEFT), ("u1-2", RIGHT)])
def test_plain_id_of_one_of_several_animals_needs_its_box(project, row_id, box):
    predict_rows(project, 1, LEFT, RIGHT)
    predict_rows(project, 1, RIGHT, LEFT)
    with pytest.raises(fieldshot.FieldshotError, match=r"line 2.*pass to another animal"):
        import_text(project, "a.csv", f"id,path,label\n{row_id},1.JPG,lynx\n")
    text = f"id,path,label,left,top,width,height\n{row_id},1.JPG,lynx,{str(box)[1:-1]}\n"
    import_text(project, "a.csv", text)
    assert [(row.label, row.box) for row in project.rows() if row.verified] == [("lynx", box)]
    with pytest.raises(fieldshot.FieldshotError, match="pass to another animal"):
        import_text(project, "a.csv", f"id,path,label\n{row_id},1.JPG,fox\n")


def test_plain_id_stays_with_the_animal_that_it_labelled(project):
    import_text(project, "a.csv", "id,path,label\nu1,1.JPG,deer\n")
    predict_rows(project, 1, LEFT, RIGHT)
    import_text(project, "a.csv", "id,path,label\nu1,1.JPG,lynx\n")
    rows = [(row.label, row.box) for row in project.rows() if row.verified]
    assert rows == [("lynx", LEFT)]


def test_counts_export_is_refused_and_own_table_of_its_columns_imports(project):
    project.write(path := Path("counts.csv"), format="counts")
    expected_message = "which rows a person verified.*--format csv.*--species-column species"
    for extra_cells in ({}, {"notes": "checked"}):
        write_csv(path, [row | extra_cells for row in read_csv(path)])
        with pytest.raises(fieldshot.FieldshotError, match=expected_message):
            project.label(path)
    path.write_text("path,species,count\ncamA/1.JPG,deer,2\ncamA/1.JPG,fox,1\ncamA/2.JPG,lynx,3\n")
    project.label(fieldshot.LabelSource(path, species_columns="species"))
    assert list_labels(project) == ["1 deer 2", "1 fox 1", "2 lynx 3"]


def test_undo_forgets_the_import(project):
    import_edits(project, {1: {"label": "bobcat"}})
    project.undo()
    assert project.label(TABLE).changed == 1
    project.undo()
    project.write(TABLE, overwrite=True)
    assert project.label(TABLE).labelled == 0


@pytest.mark.parametrize("is_plain", [False, True])
def test_import_by_release_0_3_0_is_not_repeated(project, is_plain):
    convert_to_release_format(edit_csv(TABLE, {"1.JPG": {"label": "bobcat"}}))
    if is_plain:
        TABLE.write_text("path,label\n1.JPG,bobcat\n")
    with open_project(project.path) as store:
        add_labels(store, [Label(1, "bobcat", 0)], TABLE.name)
    project.label({"1.JPG": "lynx"})
    project.label(TABLE)
    assert list_labels(project) == ["1 lynx 1"]


def test_plain_table_does_not_restore_a_replaced_label(project):
    import_text(project, "a.csv", "path,label\n1.JPG,bobcat\n")
    project.label({"1.JPG": "lynx"})
    import_text(project, "a.csv", "path,label\n1.JPG,bobcat\n2.JPG,deer\n")
    with pytest.raises(fieldshot.FieldshotError, match=r"line 2.*--repeated skip"):
        project.label(shutil.copy("a.csv", "b.csv"))
    project.label("b.csv", repeated="skip")
    assert list_labels(project) == ["1 lynx 1", "2 deer 1"]
    project.label("b.csv", repeated="apply")
    assert list_labels(project) == ["1 bobcat 1", "2 deer 1"]


def test_file_labels_apply_only_where_their_source_changed(project):
    labels = [Label(1, "deer", count=2), Label(1, "(person)"), Label(2, "fox")]
    with open_project(project.path) as store:
        assert import_file_labels(store, labels, Path("timelapse.csv")).changed == 3
    project.label({"2.JPG": "lynx"})
    with open_project(project.path) as store:
        import_file_labels(store, [*labels, Label(3, "fox")], Path("timelapse.csv"))
    assert list_labels(project) == ["1 (person) 1", "1 deer 2", "2 lynx 1", "3 fox 1"]


def test_name_beside_table_never_labels_another_camera(project):
    Path("camB").mkdir()
    Path("camB/1.JPG").touch()
    with pytest.raises(fieldshot.FieldshotError, match=r"no photo has the path 1.JPG below .*camB"):
        import_text(project, "camB/labels.csv", "path,label\n1.JPG,lynx\n")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("id,path,label\nu1,camA/2.JPG,a\n", "u1 belongs to camA/1.JPG"),
        (f"id,path,label\nm{'01' * 8},2.JPG,a\n", "but the path is 2.JPG"),
        ("path,label,count\n1.JPG,a,0\n", "the count of a is 0"),
        ("path,label,count\n1.JPG,a,1\n1.JPG,a,2\n", "another count on line 2"),
        ("path,label\n,a\n", "has no path"),
        ('path,label,count\n1.JPG,a,"1,000"\n', "not an integer in plain digits"),
        ("path,label\n1.JPG,#N/A\n", "cannot be a label"),
        ("path,label\n1.JPG,-\n", "cannot be a label"),
        ("path,label\n1.JPG,\x1b[32melk\n", "cannot be a label"),
        ('{"images": [{"file": "1.JPG"}]}', "needs the keys path and label"),
        ('{"path": "1.JPG", "species": "a"}', "needs the keys path and label"),
    ],
)
def test_contradictory_plain_table_is_refused(project, text, expected_message):
    with pytest.raises(fieldshot.FieldshotError, match=expected_message):
        import_text(project, "labels.txt", text)


def test_own_ids_and_single_json_row_are_read(project):
    import_text(project, "a.csv", "id,path,label\nmine-1,1.JPG,deer\nu2,2.JPG,fox\n")
    import_text(project, "a.json", '{"Path": "3.JPG", "Label": "lynx", "Count": 2}')
    assert list_labels(project) == ["1 deer 1", "2 fox 1", "3 lynx 2"]


@pytest.mark.parametrize(
    ("cells", "expected_message"),
    [
        ({"count": "0"}, "the count of elk is 0"),
        ({"status": "checked"}, "the status 'checked' is not"),
        ({"status": "error"}, "the status 'error' is not"),
        ({"status": "empty", "label": "deer"}, "contradicts the label deer"),
        ({"path": "camA/2.JPG", "label": "deer"}, "but the path is camA/2.JPG"),
    ],
)
def test_contradictory_edit_is_refused(project, write_table, cells, expected_message):
    with pytest.raises(fieldshot.FieldshotError, match=expected_message):
        import_edits(project, {1: cells})


def test_status_and_added_row_are_applied(project, write_table):
    rows = read_csv(edit_csv(TABLE, {"1.JPG": {"status": "unknown"}}))
    rows.append(rows[1] | {"id": rows[1]["id"] + "-2"})
    rows.append({"id": rows[2]["id"] + "-2", "label": "fox"})
    project.label(write_csv(TABLE, rows))
    assert list_labels(project) == ["1 (none of these) 1", "2 elk 1", "3 fox 1"]
    rows[4]["label"] = "deer"
    project.label(write_csv(TABLE, rows))
    assert [row.label for row in project.rows()] == [None, "elk", "deer", "elk", "fox", "elk"]
    with pytest.raises(fieldshot.FieldshotError, match="with -2 at the end"):
        project.label(write_csv(TABLE, [*rows, rows[3] | {"label": "deer"}]))


def test_edit_follows_its_animal_when_detections_change(project, write_table):
    for media_id in (1, 2):
        predict_rows(project, media_id, LEFT, RIGHT)
    predict_rows(project, 3, LEFT, count=3)
    write_table()
    predict_rows(project, 1, RIGHT, MIDDLE, LEFT)
    predict_rows(project, 2, LEFT, MIDDLE)
    predict_rows(project, 3, LEFT, MIDDLE, RIGHT)
    predict_rows(project, 4, MIDDLE, LEFT)
    rows = read_csv(TABLE)
    for index in (1, 3, 4):
        rows[index]["label"] = "lynx"
    rows.append(rows[5] | {"id": rows[5]["id"] + "-2", "label": "fox"})
    project.label(write_csv(TABLE, rows))
    assert [(row.label, row.box, row.count) for row in project.rows()] == [
        *[("lynx", RIGHT, 1), ("elk", MIDDLE, 1), ("elk", LEFT, 1)],
        *[("elk", LEFT, 1), ("elk", MIDDLE, 1), ("lynx", RIGHT, 1)],
        ("lynx", LEFT, 3),
        *[("elk", MIDDLE, 1), ("elk", LEFT, 1), ("fox", None, 1)],
    ]


def test_edit_of_one_animal_in_a_shared_row_is_refused(project, write_table):
    predict_rows(project, 1, LEFT, RIGHT)
    write_table()
    predict_rows(project, 1, LEFT, count=2)
    rows = read_csv(TABLE)
    rows[0]["label"] = "lynx"
    with pytest.raises(fieldshot.FieldshotError, match="share one row now"):
        project.label(write_csv(TABLE, rows))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2026-05-01T17:00:00Z", TIME),
        ("2026-05-01 17:00:00 UTC", TIME),
        ("2026-05-01 19:00:00+02", TIME),
        ("2026-05-01T18:30:00Z", "2026-05-01T11:30:00-07:00"),
    ],
)
def test_time_is_converted_to_the_offset_of_its_photo(project, cell, expected):
    assert import_edits(project, {1: {"time": cell}}).times == (expected != TIME)
    assert next(project.rows()).time == expected


def test_overwrite_keeps_notes_on_their_animals(project):
    note = 'Collar "7",\nleft ear'
    rows = [row | {"My Notes": "", "Temp": "-3"} for row in read_csv(TABLE)]
    rows[0]["My Notes"] = note
    write_csv(TABLE, rows)
    predict_rows(project, 1, RIGHT, LEFT)
    project.write(TABLE, overwrite=True)
    project.write(TABLE, format="jsonl", overwrite=True)
    rows = [json.loads(line) for line in TABLE.read_text().splitlines()]
    assert [row.get("My Notes") for row in rows] == [None, note, None, None, None]
    assert [row.get("Temp") for row in rows] == [None, *["-3"] * 4]
    assert not Path("r.edited-1.csv").exists()
    content = TABLE.read_bytes()
    project.write(TABLE, format="events", overwrite=True)
    assert Path("r.edited-1.csv").read_bytes() == content


@pytest.mark.parametrize("name", ["export.csv", "export.jsonl"])
@pytest.mark.parametrize("boxes", [[LEFT], [MIDDLE, RIGHT, LEFT], []])
def test_export_imports_into_new_project(project, name, boxes):
    predict_rows(project, 4, LEFT, RIGHT)
    with open_project(project.path) as store:
        labels = [Label(1, "deer", count=3), Label(1, "fox", 1, 2), Label(2, "(no animal)")]
        add_labels(store, [*labels, Label(3, "(person)"), Label(4, "lynx", 1)], "a test")
    project.write(name)
    new_project = create_project("new.db")
    for media_id in range(1, 5):
        predict_rows(new_project, media_id, *boxes)
    for _ in range(2):
        new_project.label(name)
        assert list_labels(new_project) == list_labels(project)
        assert all(row.verified for row in new_project.rows() if "4" not in row.path)
        assert new_project.label(name).changed == project.label(name).changed == 0
        new_project.undo()


def test_json_lines_edits_survive_a_clock_shift(project):
    project.write(path := Path("r.jsonl"))
    project.shift_clock("camA", "+1h")
    path.write_text(path.read_text().replace('"count": 1', '"count": 4', 1))
    assert project.label(path).times == 0
    assert list_labels(project) == ["1 elk 4"]


def test_edits_without_written_column_are_compared_with_stored_rows(project):
    dropped_columns = {"written", "id", "verified"}
    rows = [{key: row[key] for key in row if key not in dropped_columns} for row in read_csv(TABLE)]
    rows[0]["count"], rows[1]["status"] = "4", "unknown"
    write_csv(TABLE, rows)
    with open_project(project.path) as store:
        assert import_corrections(store, TABLE) == "Its corrections are kept"
        outcomes = [(row.outcome, row.count) for row in read_predictions(store) if row.verified]
    assert outcomes == [("elk", 4), ("(none of these)", 1)]
    project.undo()
    for _ in range(2):
        project.label(TABLE)
        assert list_labels(project) == ["1 elk 4", "2 (none of these) 1"]


def test_id_finds_a_photo_that_was_renamed(project, write_table):
    with open_project(project.path) as store:
        store.execute("UPDATE media SET path = ?1, absolute_path = ?1 WHERE id = 1", b"/new.JPG")
    import_edits(project, {1: {"label": "lynx"}})
    assert list_labels(project) == ["new lynx 1"]


@pytest.mark.parametrize("name", ["export.csv", "export.jsonl"])
def test_counts_by_species_are_edited_and_transferred(project, name):
    import_edits(project, {1: {"counts": "deer=1, Elk=2"}, 2: {"counts": "fox=2"}})
    project.write(name)
    new_project = create_project("new.db")
    new_project.label(name)
    for rows in (project.rows(), new_project.rows()):
        labels = [(row.label, row.count, row.counts) for row in rows if row.verified]
        assert labels == [("elk", 3, {"elk": 2, "deer": 1}), ("fox", 2, {"fox": 2})]
    project.write(TABLE, overwrite=True)
    edit_csv(TABLE, {"1.JPG": {"counts": "deer=2, elk=1"}})
    with pytest.raises(fieldshot.FieldshotError, match="1 correction"):
        project.write(TABLE, overwrite=True)
    with pytest.raises(fieldshot.FieldshotError, match="counts adds up to 3"):
        import_edits(project, {1: {"count": "5"}})
