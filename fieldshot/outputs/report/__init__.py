"""Builds one self-contained HTML report from a project or a results file."""
