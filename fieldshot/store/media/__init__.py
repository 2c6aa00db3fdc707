"""The media files in a store: their identity, location, cameras and bursts."""
