"""Running inference on files into a store, and deriving predictions, bursts and events."""
