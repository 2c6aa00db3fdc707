"""The SQLite database of a project or of a journal. All SQL is in this package."""
