"""Operators, data types and gradients."""
