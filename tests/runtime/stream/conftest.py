"""Fixtures for the stream tests."""

import pytest


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    """Make FFmpeg connect to the loopback test servers directly."""
    monkeypatch.setenv("no_proxy", "*")
