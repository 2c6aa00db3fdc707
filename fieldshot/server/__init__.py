"""The HTTP servers: the review app, and in `service` the API of `fieldshot serve`."""
