"""Fixes that make nets run as graphs."""
