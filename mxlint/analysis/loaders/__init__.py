"""Loaders, and the data sets that they read."""
