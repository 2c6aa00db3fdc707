"""Model training and tracing to ONNX. This is the only package that imports torch."""
