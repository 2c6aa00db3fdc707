"""The experiments of the WPGN and ESMC papers: `python -m benchmarks.papers --help`."""
