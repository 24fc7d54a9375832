"""Fixes for loaders and the batches that they give."""
