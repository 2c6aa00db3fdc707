"""The throughput of `serve` with eight clients, against `classify` on the same photos."""

import json
import re
import statistics
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks.speed.processes import build_cli_command
from benchmarks.tables import print_row

_CLIENT_COUNT = 8

Row = dict[str, Any]


def report_throughput(name: str, support_path: Path, paths: list[str], round_count: int) -> None:
    """Print the throughput and agreement of both interfaces, without start-up time or a cache."""
    command_rates, server_rates = [], []
    for _ in range(round_count):
        seconds, expected_rows = _time_classify_command(support_path, paths)
        command_rates.append(len(paths) / seconds)
        seconds, served_rows = _time_server(support_path, paths)
        server_rates.append(len(paths) / seconds)
    pairs = list(zip(expected_rows, served_rows, strict=True))
    match_count = sum(
        all(expected.get(key) == served.get(key) for key in ("status", "label", "box"))
        for expected, served in pairs
    )
    max_difference = max(
        abs((expected[key] or 0) - (served[key] or 0))
        for expected, served in pairs
        for key in ("confidence", "known")
    )
    command_rate, server_rate = statistics.median(command_rates), statistics.median(server_rates)
    print_row(
        name,
        f"{command_rate:.1f}",
        f"{server_rate:.1f}",
        f"{server_rate / command_rate:.0%}",
        f"{match_count} of {len(pairs)}",
        f"{max_difference:.0e}",
    )


def _time_classify_command(support_path: Path, paths: list[str]) -> tuple[float, list[Row]]:
    """Return the seconds that `classify` takes beyond a run on one photo, and its rows."""
    options = "--support", support_path, "--format", "jsonl", "--no-cache"
    durations = []
    for queries in (paths[:1], paths):
        command = build_cli_command("classify", *options, *queries)
        start_time = time.perf_counter()
        stdout = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        durations.append(time.perf_counter() - start_time)
    return durations[1] - durations[0], list(map(json.loads, stdout.splitlines()))


def _time_server(support_path: Path, paths: list[str]) -> tuple[float, list[Row]]:
    """Return the seconds that `serve` takes after one warm-up request, and its rows."""
    thread_state = threading.local()

    def post_photo(path: str) -> Row:
        if not hasattr(thread_state, "connection"):
            thread_state.connection = HTTPConnection(address)
        thread_state.connection.request("POST", "/v1/classify", Path(path).read_bytes())
        row: Row = json.load(thread_state.connection.getresponse())["rows"][0]
        return row

    command = build_cli_command("serve", "--support", support_path, "--port", 0, "--no-cache")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            address = next(
                match[1] for line in server.stderr if (match := re.search("http://(.+?)/", line))
            )
            post_photo(paths[0])
            start_time = time.perf_counter()
            with ThreadPoolExecutor(_CLIENT_COUNT) as executor:
                rows = list(executor.map(post_photo, paths))
            return time.perf_counter() - start_time, rows
        finally:
            server.terminate()
