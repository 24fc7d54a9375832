"""The texts that the editor has open: files, and notebooks cell by cell."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from lsprotocol import types
from pygls.uris import to_fs_path

from mxlint.lsp.convert import offset_at
from mxlint.source.document import is_notebook_path


class Buffer(NamedTuple):
    uri: str
    version: int
    text: str
    cells: tuple[Buffer, ...] | None = None
    """A notebook's cells, if the editor sends them singly. `text` is then the notebook's JSON."""

    @property
    def parts(self) -> tuple[Buffer, ...]:
        """The documents that the editor shows diagnostics in."""
        return (self,) if self.cells is None else self.cells


Buffers = Mapping[str, Buffer]
"""The open buffers, by path."""


def path_of(uri: str) -> str | None:
    """The URI's absolute path; None if it is no file on disk, such as a cell or an old revision."""
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return os.path.abspath(path) if path else None


def is_checkable(path: str, text: str) -> bool:
    """False for a notebook that the editor shows as a script or as Markdown, not as JSON."""
    return not is_notebook_path(path) or text.lstrip("\ufeff \r\n").startswith("{")


class NotebookCells:
    """The text of every open notebook's cells. pygls keeps their order."""

    def __init__(self) -> None:
        self._cells: dict[str, Buffer] = {}
        self._not_python: set[str] = set()

    def open(self, item: types.TextDocumentItem) -> None:
        self._cells[item.uri] = Buffer(item.uri, item.version, item.text)
        if item.language_id != "python":
            self._not_python.add(item.uri)

    def close(self, uri: str) -> None:
        self._cells.pop(uri, None)
        self._not_python.discard(uri)

    def change(self, changes: types.NotebookDocumentCellChanges, encoding: str) -> None:
        if structure := changes.structure:
            for closed in structure.did_close or ():
                self.close(closed.uri)
            for opened in structure.did_open or ():
                self.open(opened)
        for content in changes.text_content or ():
            uri = content.document.uri
            text = self._cells[uri].text if uri in self._cells else ""
            # Editors send ranges here even when the server asks for whole texts.
            for change in content.changes:
                if isinstance(change, types.TextDocumentContentChangePartial):
                    start = offset_at(text, change.range.start, encoding)
                    end = offset_at(text, change.range.end, encoding)
                    text = text[:start] + change.text + text[end:]
                else:
                    text = change.text
            self._cells[uri] = Buffer(uri, content.document.version, text)

    def buffer(self, notebook: types.NotebookDocument) -> Buffer:
        cells, listed = [], []
        for cell in notebook.cells:
            if buffer := self._cells.get(cell.document):
                is_code = cell.kind == types.NotebookCellKind.Code
                is_python = is_code and cell.document not in self._not_python
                cells.append(buffer)
                listed.append({"cell_type": "code" if is_python else "raw", "source": buffer.text})
        return Buffer(notebook.uri, notebook.version, json.dumps({"cells": listed}), tuple(cells))
