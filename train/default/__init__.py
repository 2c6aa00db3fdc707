"""Fitting of the default model's shipped weights: `python -m fieldshot.train.default --help`."""
