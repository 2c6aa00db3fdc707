"""The support set (the user's example photos): listing, enrollment, storage and validation."""
