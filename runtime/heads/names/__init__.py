"""Semantics of class names: word vectors, WordNet senses and user overrides."""
