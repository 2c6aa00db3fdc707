"""The Python API. The package `fieldshot` exports the documented names."""
