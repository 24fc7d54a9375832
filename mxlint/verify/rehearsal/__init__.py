"""Untimed runs with shortened loops, which show what a program computes and what its step is."""
