"""The training data of the detectors: model-labelled boxes, splits and augmented views."""
