"""Golden scenarios on projects."""

from datetime import datetime, timedelta
from pathlib import Path

import fieldshot
from tests.golden import inputs
from tests.golden.frame_scenarios import copy_missouri_support
from tests.golden.inputs import copy_files, list_burst
from tests.golden.photo_scenarios import copy_lookalike_queries, copy_lookalike_support
from tests.golden.review_app import rename_in_review_app
from tests.golden.rows import RUN_OPTIONS, Sections

SEASON_START = datetime(2026, 5, 1, 6)
FRAME_INTERVAL = timedelta(seconds=2)
# The station, the Missouri sequence, its frames, and its start in minutes after `SEASON_START`.
BURSTS = (
    ("north", "SEQ75520", slice(2, 9), 0),  # agouti, then blanks
    ("north", "SEQ75585", slice(3, 8), 10),  # agouti, in the same event
    ("north", "SEQ76189", slice(0, 4), 120),  # ocelot
    ("north", "SEQ75631", slice(3, 8), 300),  # roe deer, which is not enrolled
    ("south", "SEQ76359", slice(5, 10), 0),  # wild boar
    ("south", "SEQ80932", slice(3, 7), 60),  # blanks only
    ("south", "SEQ76899", slice(4, 8), 1500),  # roe deer
)


def write_season() -> str:
    """Write `BURSTS`, a clip, a frame with no time and a damaged file; return their directory."""
    for station, sequence_id, frame_range, start_minutes in BURSTS:
        start = SEASON_START + timedelta(minutes=start_minutes)
        for index, source in enumerate(list_burst(sequence_id)[frame_range]):
            output_path = Path("season", station, source.name)
            inputs.write_timestamped(source, start + index * FRAME_INTERVAL, output_path)
    clip_frames = [*list_burst("SEQ83557")[:3], *list_burst("SEQ75710")[2:5]]
    inputs.write_clip(clip_frames, 2, "season/south/clip.mkv")
    copy_files(list_burst("SEQ81565")[:1], "season/south")
    Path("season/south/damaged.jpg").write_text("text")
    return "season"


def run_project() -> Sections:
    """Classify a season of bursts, then learn from labels, a clock shift and a renaming."""
    project = fieldshot.Project("season.db")
    project.classify(write_season(), support=copy_missouri_support(), **RUN_OPTIONS)
    yield "first run", project.rows()
    yield "first run, events", project.events()
    agoutis = list_burst("SEQ75583")[:2]
    yield "search", fieldshot.search(agoutis, project=project.path, **RUN_OPTIONS)

    project.label(
        {
            "season/north/SEQ75520_IMG_0003.jpg": "agouti",
            "season/north/SEQ75631_IMG_0004.jpg": "roe_deer",
            "season/south/SEQ80932_IMG_0004.jpg": "(no animal)",
            "season/south/SEQ76359_IMG_0009.jpg": "(no animal)",
        }
    )
    project.classify(**RUN_OPTIONS)
    yield "labelled", project.rows()

    project.shift_clock("south", "+1h")
    rename_in_review_app(project.path, "agouti", "Dasyprocta")
    project.classify(**RUN_OPTIONS)
    yield "renamed", project.rows()
    yield "renamed, events", project.events()
    yield "renamed, events of 5 minutes", project.events(interval=5)
    yield "stations", project.stations()


def run_project_each_animal() -> Sections:
    """Classify a project of groups by main animal, by each animal, and after per-animal labels."""
    for index, source in enumerate(inputs.GROUP_FRAMES):
        capture_time = SEASON_START + timedelta(minutes=20 * index)
        inputs.write_timestamped(source, capture_time, Path("plains", source.name))
    inputs.write_person_frame("plains/person.jpg")
    project = fieldshot.Project("plains.db")
    project.classify("plains", support=copy_missouri_support(), gps=True, **RUN_OPTIONS)
    yield "main animal", project.rows(gps=True)
    project.classify("plains", each_animal=True, **RUN_OPTIONS)
    yield "each_animal", project.rows()
    second_animal_id = next(row.id for row in project.rows() if row.id.endswith("-2"))
    project.label({second_animal_id: "antelope"})
    project.classify(**RUN_OPTIONS)
    yield "labelled", project.rows()
    yield "events", project.events()


def run_project_close_ups() -> Sections:
    """Classify a project of look-alike close-ups, then add frames and label both kinds."""
    project = fieldshot.Project("birds.db")
    project.classify(copy_lookalike_queries(), support=copy_lookalike_support(1), **RUN_OPTIONS)
    yield "first run", project.rows()
    project.classify(copy_files(list_burst("SEQ76189")[:3], "frames"), **RUN_OPTIONS)
    project.label(
        {
            min(Path("query/Baird Sparrow").iterdir()).as_posix(): "Baird Sparrow",
            "frames/SEQ76189_IMG_0001.jpg": "ocelot",
        }
    )
    project.classify(**RUN_OPTIONS)
    yield "labelled", project.rows()
