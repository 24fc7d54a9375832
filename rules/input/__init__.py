"""Loaders, iterators and the shapes that they feed."""
