"""The language server: diagnostics while typing, quick fixes, and explanations on hover."""

from mxlint.lsp.server import serve

__all__ = ["serve"]
