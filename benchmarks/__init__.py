"""Accuracy and speed benchmarks. Run each as `python -m benchmarks.NAME --help`."""
