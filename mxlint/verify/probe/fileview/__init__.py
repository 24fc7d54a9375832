"""Keeps the measured program's writes away from the user's files; see docs/isolation.md."""
