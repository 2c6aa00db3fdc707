"""Writing model bundles, building their engines, and loading them. Never imports torch."""
