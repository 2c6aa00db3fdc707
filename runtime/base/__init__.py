"""Shared utilities: errors, file I/O, array helpers, thread pools and progress bars."""
