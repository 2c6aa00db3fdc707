"""The shipped species table, and matching class names to its taxa."""
