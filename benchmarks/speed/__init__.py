"""Wall-clock times of whole processes: `python -m benchmarks.speed --help`."""
