"""Training of the default model's detector: `python -m fieldshot.train.detector --help`."""
