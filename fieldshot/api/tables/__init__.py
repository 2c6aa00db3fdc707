"""Finds what a user has edited in a table, by comparison with its previous state."""
