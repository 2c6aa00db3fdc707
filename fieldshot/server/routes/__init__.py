"""The review app's private routes, which only the scripts in `static/` request."""
