"""The language server: diagnostics while typing, quick fixes, and explanations on hover."""
