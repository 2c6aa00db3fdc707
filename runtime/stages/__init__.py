"""The pipeline's stages. Each takes a batch and returns a batch, and none calls another."""
