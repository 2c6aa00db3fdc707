"""Selects the rows that a user should review next, and estimates how many are still wrong."""
