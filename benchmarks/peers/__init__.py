"""Baseline implementations (peers) that the benchmarks compare fieldshot with."""
