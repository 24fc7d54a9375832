"""The abstract run of a program, which records its events."""
