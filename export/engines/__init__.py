"""Building a bundle's TensorRT engines on the machine that runs them. Never imports torch."""
