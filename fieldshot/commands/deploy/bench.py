"""The `bench` command, which times and checks the back ends."""

import json
import logging
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fieldshot.commands import options
from fieldshot.runtime.base.text import escape_unprintable

if TYPE_CHECKING:
    from fieldshot.api.deploy.diagnostics import CheckResult

logger = logging.getLogger(__name__)

_DEFAULT_REPORT_PATH = Path("fieldshot-check.json")


@click.command("bench")
@options.model
@options.device
@click.option(
    "--seconds",
    type=click.FloatRange(0, 600, min_open=True),
    default=3.0,
    help="The duration of each latency and throughput measurement.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each result as a JSON line.")
@click.option(
    "--check", is_flag=True, help="Also compare every graph with FP32, and write a report."
)
@options.effort
@click.option(
    "--out", type=options.PATH, help=f"The report of --check.  [default: {_DEFAULT_REPORT_PATH}]"
)
@options.overwrite
def benchmark_model(
    *,
    model: Path | None,
    device: str,
    seconds: float,
    as_json: bool,
    check: bool,
    effort: str,
    out: Path | None,
    overwrite: bool,
) -> None:
    """Time the model on every back end and in every precision that this machine has.

    The times are from decoded pixels to probabilities, on synthetic images.
    With --check, each graph is timed separately, and the exit status is 1 if a check fails.
    """
    if not check:
        if effort != "normal" or out is not None or overwrite:
            raise click.UsageError("--effort, --out and --overwrite need --check.")
        _print_benchmarks(model, device, seconds, as_json)
        return
    from fieldshot.api.deploy.diagnostics import check_machine

    logger.info("Checking each back end. Building engines takes minutes, the first time.")
    report_path = out or _DEFAULT_REPORT_PATH
    results = check_machine(
        report_path, model=model, device=device, effort=effort, seconds=seconds, overwrite=overwrite
    )
    failure_count = 0
    for index, result in enumerate(results):
        failure_count += not result.passed
        if index == 0 and not as_json:
            print("device    precision  graph           one, ms  per second  x plain  result")
        print(json.dumps(asdict(result)) if as_json else _format_check(result), flush=True)
    logger.info(
        "%s. %s has the details, with no paths or positions, for a bug report.",
        f"{failure_count} check(s) failed" if failure_count else "All checks passed",
        report_path,
    )
    sys.exit(1 if failure_count else 0)


def _print_benchmarks(model: Path | None, device: str, seconds: float, as_json: bool) -> None:
    from fieldshot.api.deploy.benchmark import benchmark_backends

    for index, result in enumerate(benchmark_backends(model=model, device=device, seconds=seconds)):
        if as_json:
            print(json.dumps(asdict(result)), flush=True)
            continue
        if index == 0:
            print("device    precision  median ms   p99 ms  photos/s  host MB  GPU MB")
        gpu_mb = "-" if result.gpu_mb is None else f"{result.gpu_mb:.0f}"
        print(
            f"{result.device:9} {result.precision:9} {result.median_ms:10.2f} {result.p99_ms:8.2f} "
            f"{result.photos_per_second:9.1f} {result.host_mb:8.0f} {gpu_mb:>7}",
            flush=True,
        )


def _format_check(result: "CheckResult") -> str:
    latency, throughput, speedup = (
        "-" if value is None else f"{value:.1f}"
        for value in (result.single_ms, result.per_second, result.against_plain)
    )
    status = "ok" if result.passed else "FAILED:"
    return (
        f"{result.device:9} {result.precision:10} {result.graph or '':14} "
        f"{latency:>8} {throughput:>11} {speedup:>8}  {status} {escape_unprintable(result.detail)}"
    )
