"""The tools that fixes are built with: plans, text edits, imports and new names."""
