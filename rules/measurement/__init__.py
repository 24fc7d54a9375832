"""Stopwatches that measure the wrong thing."""
