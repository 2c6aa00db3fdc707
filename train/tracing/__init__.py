"""Conversion of checkpoints to the ONNX graphs of a bundle."""
