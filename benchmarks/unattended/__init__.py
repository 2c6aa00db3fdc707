"""Benchmarks of `watch` and `serve`, through their real interfaces on loopback."""
