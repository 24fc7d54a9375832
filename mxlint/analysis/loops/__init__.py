"""Loops: how often they run, and what varies in them."""
