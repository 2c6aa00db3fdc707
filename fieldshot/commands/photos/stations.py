"""The `stations` command, which lists and configures a project's stations."""

from pathlib import Path

import click

from fieldshot.commands import options


@click.command("stations")
@options.project
@click.option(
    "--level", help="The depth of the station directories below the query directory: 2, 1-2 or all."
)
@click.option(
    "--shift",
    "shifts",
    multiple=True,
    metavar="STATION=TIME",
    help="Add this to the times of the photos that a station or a directory has now, such as "
    "camA=+1h or season/camB/june=-365d30m. May be repeated.",
)
def manage_stations(project: Path, level: str | None, shifts: tuple[str, ...]) -> None:
    """List a project's stations, set their directory level, or shift their clocks."""
    from fieldshot.api.projects import Project
    from fieldshot.outputs.table import format_station_table

    opened_project = Project(project)
    if level:
        opened_project.set_station_level(level)
    for value in shifts:
        station, separator, shift = value.rpartition("=")
        if not separator:
            raise click.UsageError(f"--shift takes STATION=TIME, such as camA=+1h, not {value!r}.")
        opened_project.shift_clock(station, shift)
    print("\n".join(format_station_table(opened_project.stations())))
