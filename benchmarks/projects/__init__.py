"""Project benchmarks: event accuracy, learning from labels, review effort and scale."""
