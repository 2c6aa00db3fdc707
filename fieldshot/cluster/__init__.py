"""Distributing a job over a Ray cluster."""
