"""Run programs side by side and say whether the new one is faster and computes the same."""
