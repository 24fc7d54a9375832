"""From a document to its tree."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mxlint.source.document import Document
from mxlint.source.syntax import check_text, fill
from mxlint.source.text import Fault
from mxlint.source.tree import Module

if TYPE_CHECKING:
    from mxlint.source.lower import Pieces


def parse(document: Document, pieces: Pieces | None = None) -> Module:
    """The tree, or raise Unreadable. `pieces` keeps parsed parts for the file's next version."""
    module = Module(document.path, document.text, is_notebook=document.is_notebook)
    module.cell_starts = tuple(cell.start for cell in document.cells)
    try:
        return fill(module, pieces)
    except Fault as fault:
        raise document.unreadable(fault) from None


def check_syntax(document: Document) -> None:
    """Raise Unreadable for a syntax error; cheaper than `parse`, for files that need no tree."""
    try:
        check_text(document.text)
    except Fault as fault:
        raise document.unreadable(fault) from None
