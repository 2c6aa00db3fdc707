"""Bundles, the back ends that run them, and the cache of their results."""
