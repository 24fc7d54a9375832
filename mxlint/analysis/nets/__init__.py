"""Nets: their parts, their uses, and how they run and are trained."""
