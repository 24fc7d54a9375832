"""From bytes to text, positions and a syntax tree."""
