"""Tries the fixes one on top of the other, and keeps those that gain."""
