"""Output formats, one to a file."""
