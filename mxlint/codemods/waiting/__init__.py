"""Fixes for code that waits for the engine too often, or not often enough."""
