"""The commands that export, benchmark and describe a model on a machine."""
