"""Post-processing of class scores across the frames of a burst or a stream."""
