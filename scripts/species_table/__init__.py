"""The builder of `runtime/taxonomy/species.zip`."""
