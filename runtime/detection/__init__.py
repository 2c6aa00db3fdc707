"""Locating subjects in frames: detectors, box geometry, rescoring and motion."""
