"""Reading and editing the metadata in photos, videos and sidecars."""
