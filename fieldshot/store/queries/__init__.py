"""Typed queries that serve one feature each, such as writing results or reviewing a project."""
