"""A simulated user, and an independent model of the rows that the user's project must have.

The model follows docs/reference/rules.md, and never reads the store.
"""

import copy
import hashlib
import itertools
import os
import shutil
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

import fieldshot
from tests.helpers import interrupt_at_statement, read_csv, write_csv
from tests.sample_media import write_noise_photo, write_tag

STATIONS = ("a", "b")
MOUNT = Path("card")
EXIF_FORMAT = "%Y:%m:%d %H:%M:%S"


@dataclass
class Photo:
    """What the user knows of one photo."""

    file_time: datetime
    station: str  # its directory's name, until a run has named its station
    ingested_time: datetime | None = None  # `file_time` at the last finished run that saw it
    clock_shift: timedelta = timedelta(0)


@dataclass
class Decisions:
    """All that an undo reverts. Cells are keyed by a photo's number and a column."""

    cells: dict = field(default_factory=dict)
    imported_cells: dict = field(default_factory=dict)  # by table, as of its last import


class User:
    """Keeps cards in ROOT/a and ROOT/b, and sometimes classifies one at a mount point."""

    def __init__(self, rng, monkeypatch, support, model):
        self.rng, self.monkeypatch, self.project = rng, monkeypatch, fieldshot.Project("p.db")
        self.counter, self.root = itertools.count(1), Path("season")
        self.photos, self.numbers_by_row_id, self.tables = {}, {}, []
        self.decisions, self.undo_stack = Decisions(), []
        for station in STATIONS:
            self.write_card(self.root / station, station)
        self.project.classify(self.root, support=support, model=model, cache=False)
        self.record_run(self.root)

    def check_rows(self):
        """Assert that no row is lost or doubled, and that each has its label, time and station."""
        rows = list(self.project.rows())
        rows_by_number = {self.numbers_by_row_id[row.id]: row for row in rows}
        assert len(rows_by_number) == len(rows)
        cells = self.decisions.cells
        labels = {(key, "label"): row.label for key, row in rows_by_number.items() if row.verified}
        assert labels == {key: value for key, value in cells.items() if key[1] == "label"}
        for number, photo in self.photos.items():
            if photo.ingested_time:
                row = rows_by_number[number]
                assert row.station == photo.station
                if photo.ingested_time == photo.file_time:
                    expected = cells.get((number, "time"), photo.file_time + photo.clock_shift)
                    assert datetime.fromisoformat(row.time) == expected

    def list_files(self, directory):
        return sorted(directory.rglob("*.jpg"))

    def get_number(self, path):
        return self.numbers_by_row_id[compute_row_id(path)]

    def write_card(self, directory, station):
        shutil.rmtree(directory, ignore_errors=True)
        for index in range(self.rng.randint(1, 3)):
            number = next(self.counter)
            time = datetime(2026, 5, 1) + timedelta(seconds=20 * number)
            path = write_noise_photo(directory / f"{index}.jpg", number, time.strftime(EXIF_FORMAT))
            self.photos[number] = Photo(time, station)
            self.numbers_by_row_id[compute_row_id(path)] = number

    def record_run(self, directory):
        paths_by_number = {}
        for path in self.list_files(directory):
            paths_by_number.setdefault(self.get_number(path), []).append(str(path))
        for row in self.project.rows():
            if paths := paths_by_number.pop(number := self.numbers_by_row_id[row.id], None):
                assert row.path in paths
                photo = self.photos[number]
                if not photo.ingested_time:
                    # A new directory with an earlier one's name is another station.
                    assert row.station.split("/")[-1] == photo.station
                    photo.station = row.station
                if photo.ingested_time != photo.file_time:
                    photo.ingested_time, photo.clock_shift = photo.file_time, timedelta(0)
        assert not paths_by_number

    # Operations on files.

    def swap_card(self):
        station = self.rng.choice(STATIONS)
        self.write_card(self.root / station, station)

    def move_season(self):
        """Rename the season, or move or copy it to another disk, and use it from there."""
        name = self.rng.choice(["season {}", "disk {}/season"]).format(next(self.counter))
        transfer = self.rng.choice([os.renames, os.renames, shutil.copytree])
        transfer(self.root, name)
        self.root = Path(name)

    def back_up_card(self):
        """Replace a station's backup, and classify the season."""
        station = self.rng.choice(STATIONS)
        shutil.rmtree(backup := self.root / "0 backup" / station, ignore_errors=True)
        shutil.copytree(self.root / station, backup)
        self.classify_season()

    def copy_photo(self):
        path = self.rng.choice(self.list_files(self.root / self.rng.choice(STATIONS)))
        shutil.copy(path, path.with_name(f"{self.rng.choice('-c')}{next(self.counter)}.jpg"))

    def swap_names(self):
        paths = self.list_files(self.root / self.rng.choice(STATIONS))
        if len(paths) > 1:
            first, second = self.rng.sample(paths, 2)
            aside = first.rename("aside")
            second.rename(first)
            aside.rename(second)

    def tag_photos(self):
        paths = self.list_files(self.root)
        for path in self.rng.sample(paths, self.rng.randint(1, len(paths))):
            number = self.get_number(path)
            write_tag(path, f"keyword {next(self.counter)}")
            self.numbers_by_row_id[compute_row_id(path)] = number

    def rewrite_time(self):
        """Change the time in all of a photo's files, and preserve their sizes and dates."""
        number = self.get_number(self.rng.choice(self.list_files(self.root)))
        photo, paths = self.photos[number], self.list_files(Path())
        times = photo.file_time, photo.file_time + timedelta(hours=12)
        old_text, new_text = (time.strftime(EXIF_FORMAT).encode() for time in times)
        for path in [path for path in paths if self.get_number(path) == number]:
            status = path.stat()
            path.write_bytes(path.read_bytes().replace(old_text, new_text))
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
            self.numbers_by_row_id[compute_row_id(path)] = number
        photo.file_time = times[1]

    # Runs.

    def classify_season(self):
        self.project.classify(self.root, cache=False)
        self.record_run(self.root)

    def interrupt_run(self):
        with interrupt_at_statement(self.monkeypatch, self.rng.randint(1, 200)):
            self.project.classify(self.root, cache=False)

    def classify_mounted_card(self):
        self.write_card(MOUNT, station := self.rng.choice(["north", "south"]))
        self.project.classify(MOUNT, station=station, cache=False)
        self.record_run(MOUNT)

    def shift_clock(self):
        self.classify_season()
        station = self.rng.choice([row.station for row in self.project.rows()])
        shift = timedelta(hours=self.rng.randint(-3, 3))
        self.project.shift_clock(station, shift)
        for photo in self.photos.values():
            if photo.station == station:
                photo.clock_shift = shift

    # Labels.

    def export_table(self):
        self.project.write(path := Path(f"table {next(self.counter)}.csv"))
        self.tables.append((path, self.read_cells(path)))

    def read_cells(self, path):
        cells = {}
        for row in read_csv(path):
            number = self.numbers_by_row_id[row["id"]]
            cells[number, "label"] = row["label"]
            cells[number, "time"] = datetime.fromisoformat(row["time"])
        return cells

    def choose_table(self):
        if not self.tables:
            self.export_table()
        return self.rng.choice(self.tables)

    def edit_table(self):
        """Change a cell of any table, however old, or type back what was written. Import it."""
        path, written_cells = self.choose_table()
        rows = read_csv(path)
        self.rng.shuffle(rows)
        key = self.numbers_by_row_id[rows[0]["id"]], self.rng.choice(["label", "label", "time"])
        if key[1] == "time":
            rows[0]["time"] = datetime(2025, 1, 1) + timedelta(hours=next(self.counter))
        elif written_cells[key][:1].isalpha() and self.rng.random() < 0.3:
            rows[0]["label"] = written_cells[key]
        else:
            rows[0]["label"] = f"species {next(self.counter)}"
        self.import_table((write_csv(path, rows), written_cells))

    def import_table(self, table=None):
        path, written_cells = table or self.choose_table()
        with interrupt_at_statement(self.monkeypatch, self.rng.randint(1, 150)):
            self.project.label(path)
        self.project.label(path)
        cells = self.read_cells(path)
        previous_cells = self.decisions.imported_cells.get(path, written_cells)
        self.record_decision(
            {key: cells[key] for key in cells if cells[key] != previous_cells[key]}
        )
        self.decisions.imported_cells[path] = cells

    def label_photo(self):
        row, label = self.rng.choice(list(self.project.rows())), f"species {next(self.counter)}"
        self.project.label({row.id: label})
        self.record_decision({(self.numbers_by_row_id[row.id], "label"): label})

    def record_decision(self, cells):
        if self.decisions.cells | cells != self.decisions.cells:
            self.undo_stack.append(copy.deepcopy(self.decisions))
            self.decisions.cells |= cells

    def undo_decision(self):
        if self.undo_stack:
            with interrupt_at_statement(self.monkeypatch, self.rng.randint(1, 12)) as interrupted:
                self.project.undo()
            if not interrupted:
                self.decisions = self.undo_stack.pop()


def compute_row_id(path):
    return "m" + hashlib.sha256(path.read_bytes()).hexdigest()[:16]
