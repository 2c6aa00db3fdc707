"""The default model, written as ONNX graphs directly from pretrained weights."""
