"""Calibration of class probabilities, and the out-of-distribution score `known`."""
