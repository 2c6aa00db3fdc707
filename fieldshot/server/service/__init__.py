"""The HTTP API of `fieldshot serve`."""
