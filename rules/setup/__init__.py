"""Setup and measurement."""
