"""Handling the visits at a live camera: snapshots, commands and project ingestion."""
