"""How a codemod gives up from deep inside."""

from __future__ import annotations

from mxlint.findings import Note, Span
from mxlint.source import tree


class NoFixError(Exception):
    """`note` names what stands in the way."""

    def __init__(self, node: tree.Node, reason: str) -> None:
        super().__init__(reason)
        line_end = node.module.text.find("\n", node.start, node.end)
        span = Span(node.module.path, node.start, node.end if line_end < 0 else line_end)
        self.note = Note(span, f"no fix: {reason}")
