"""The golden scenarios, and the command that records their rows.

    python -m tests.golden.scenarios [NAME ...]

A scenario builds its inputs in the working directory and uses only fieldshot's public interfaces.
Record a scenario again only after an intended change in results, and review the diff.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from tests.golden import frame_scenarios, photo_scenarios, project_scenarios
from tests.golden.fingerprint import compute_fingerprint
from tests.golden.rows import Row, convert_results

GOLDEN_DIRECTORY = Path(__file__).resolve().parent

SCENARIOS = {
    "close_ups": photo_scenarios.run_close_ups,
    "lookalikes": photo_scenarios.run_lookalikes,
    "other_and_one_class": photo_scenarios.run_other_and_one_class,
    "file_formats": photo_scenarios.run_file_formats,
    "support_file": photo_scenarios.run_support_file,
    "search": photo_scenarios.run_search,
    "best_effort": photo_scenarios.run_best_effort,
    "frames": frame_scenarios.run_frames,
    "large_frames": frame_scenarios.run_large_frames,
    "groups_and_people": frame_scenarios.run_groups_and_people,
    "megadetector": frame_scenarios.run_megadetector,
    "mixed_framing": frame_scenarios.run_mixed_framing,
    "clips": frame_scenarios.run_clips,
    "watch": frame_scenarios.run_watch,
    "project": project_scenarios.run_project,
    "project_each_animal": project_scenarios.run_project_each_animal,
    "project_close_ups": project_scenarios.run_project_close_ups,
}


def run_scenario(name: str) -> list[Row]:
    """Run a scenario in a temporary working directory, and return its rows."""
    previous_directory = Path.cwd()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        try:
            return [
                row
                for section, results in SCENARIOS[name]()
                for row in convert_results(section, results)
            ]
        finally:
            os.chdir(previous_directory)


def read_golden_file(name: str) -> tuple[dict[str, str], list[Row]]:
    """Return the fingerprint of the machine that recorded a scenario, and the recorded rows."""
    lines = (GOLDEN_DIRECTORY / f"{name}.jsonl").read_text("utf-8").splitlines()
    header, *rows = map(json.loads, lines)
    return header["fingerprint"], rows


def write_golden_file(name: str) -> None:
    """Run a scenario, and record this machine's fingerprint followed by the rows."""
    records = [{"fingerprint": compute_fingerprint()}, *run_scenario(name)]
    text = "".join(f"{json.dumps(record)}\n" for record in records)
    (GOLDEN_DIRECTORY / f"{name}.jsonl").write_text(text, "utf-8")


def main() -> None:
    """Record the scenarios that the command line names, or all of them."""
    names = sys.argv[1:] or list(SCENARIOS)
    if unknown_names := [name for name in names if name not in SCENARIOS]:
        sys.exit(f"unknown scenarios {unknown_names}; choose from {', '.join(SCENARIOS)}")
    for name in names:
        print(f"Recording {name}", file=sys.stderr)
        write_golden_file(name)


if __name__ == "__main__":
    main()
