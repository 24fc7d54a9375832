"""Fixes for setup that is repeated or misplaced, and for timings."""
