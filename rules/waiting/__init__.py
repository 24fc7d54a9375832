"""Waiting for the engine."""
