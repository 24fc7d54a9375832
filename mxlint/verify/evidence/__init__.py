"""Pairs up what two rehearsals showed, and measures how far each pair lies apart."""
