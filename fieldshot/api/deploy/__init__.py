"""Deployment: describing a machine, exporting bundles and engines for it, and benchmarking it."""
