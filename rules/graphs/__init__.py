"""Hybridizing and its flags."""
