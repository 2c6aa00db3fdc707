"""Classification heads, which turn embeddings into class probabilities and `known`.

Shapes in docstrings use Q for queries, N for classes, S for support examples and d for the
embedding width. `known` is the score, from 0 to 1, that a query belongs to any enrolled class.
"""
