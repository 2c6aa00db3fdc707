"""A whole training run: its configuration, output directory, set-up and loop."""
