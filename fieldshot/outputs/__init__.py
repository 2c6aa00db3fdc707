"""The output formats of results, one module for each, and the reader of edited results."""
