"""The output formats of `verify` and `compare`, one to a file."""
