"""Sampling of few-shot episodes from labelled photos, and accuracy measurement on them."""
