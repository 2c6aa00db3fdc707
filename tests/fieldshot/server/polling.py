"""Waiting for the review app's background threads."""

import time


def wait_until(condition, timeout_seconds):
    """Poll until `condition` returns true, and fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was false for {timeout_seconds} s"
        time.sleep(0.1)
