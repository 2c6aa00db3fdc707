"""Trainable few-shot heads, which map support and query embeddings to class scores."""
