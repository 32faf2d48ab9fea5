"""Embeddings, and the searches over them that selectors share."""
