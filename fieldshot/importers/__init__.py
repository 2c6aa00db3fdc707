"""Readers of the labels that other programs, and fieldshot's own exports, hold."""
