"""Starts a program under the probe, talks to it, and cleans up after it."""
