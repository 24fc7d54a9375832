"""A source file or notebook as one Python text, with a map from offsets to file positions."""

from __future__ import annotations

import os
import re
import stat
from bisect import bisect_right
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from mxlint.source.encoding import Encoding, Undecodable, decode_notebook, decode_source
from mxlint.source.text import MAX_NOTEBOOK_BYTES, MAX_SOURCE_BYTES, Fault, check_size, normalise

if TYPE_CHECKING:
    from mxlint.source.notebook import Cell


class Position(NamedTuple):
    """All count from 1; columns in code points. In a notebook, lines count within the cell."""

    line: int = 1
    column: int = 1
    cell: int | None = None


class Unreadable(Exception):
    """A file, or one cell of a notebook, that cannot be checked."""

    def __init__(self, cause: str, position: Position | None = None, offset: int = 0) -> None:
        super().__init__(cause, position, offset)
        self.cause = cause
        self.position = position or Position()
        self.offset = offset
        """An offset into the document's text; 0 when there is no document."""

    def __str__(self) -> str:
        return self.cause


class Document:
    # Not a dataclass: importing that module would slow down fully cached runs.
    def __init__(
        self, path: str, raw: str, text: str, source: str, cells: tuple[Cell, ...] = ()
    ) -> None:
        self.path = path
        self.raw = raw
        """The file's characters with their own line ends, without a byte order mark."""
        self.text = text
        """Python code in which every line ends in "\\n". All offsets point into it."""
        self.source = source
        """`text` as the author wrote it, offset for offset: magics and broken cells are intact."""
        self.cells = cells
        """A notebook's code cells."""
        self.problems: tuple[Unreadable, ...] = ()
        """An error for each notebook cell that does not parse."""
        self.encoding = Encoding()
        self.data: bytes | None = None
        """The bytes that were read; None for an editor's text."""

    @property
    def is_notebook(self) -> bool:
        return is_notebook_path(self.path)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(end.end() for end in re.finditer("\n", self.text))]

    def cell_at(self, offset: int) -> Cell | None:
        """The last cell that starts at or before `offset`, else the first; None without cells."""
        if not self.cells:
            return None
        return self.cells[max(0, bisect_right(self.cells, offset, key=lambda c: c.start) - 1)]

    def position(self, offset: int) -> Position:
        cell = self.cell_at(offset)
        offset = max(offset, cell.start if cell else 0)
        line = bisect_right(self._line_starts, offset)
        column = offset - self._line_starts[line - 1] + 1
        if cell is None:
            return Position(line, column)
        return Position(line - bisect_right(self._line_starts, cell.start) + 1, column, cell.number)

    def offset(self, position: Position) -> int:
        """The inverse of `position`; a position past the end of a line or the text is clamped."""
        start = next((cell.start for cell in self.cells if cell.number == position.cell), 0)
        index = bisect_right(self._line_starts, start) + position.line - 2
        if index >= len(self._line_starts) - 1:
            return len(self.text)
        return min(self._line_starts[index] + position.column, self._line_starts[index + 1]) - 1

    def line_at(self, offset: int) -> str:
        """The line that holds `offset`, as its author sees it, without its line end."""
        start = self.source.rfind("\n", 0, offset) + 1
        return self.source[start : max(start, self.source.find("\n", start))]

    def file_line(self, offset: int) -> int:
        """The line in the file itself: for a notebook, the line of its JSON."""
        line = self.position(offset).line
        cell = self.cell_at(offset)
        if cell is None:
            return line
        from mxlint.source.notebook_json import json_line

        return json_line(self.raw, cell.location, line)

    def unreadable(self, fault: Fault) -> Unreadable:
        return Unreadable(fault.cause, self.position(fault.offset), fault.offset)


def is_notebook_path(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def read_bytes(path: str) -> bytes:
    """The file's bytes. Raises Unreadable, and never waits on a pipe or reads past the limit."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("cannot be read: not a regular file")
        _check_size(path, status.st_size)
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise Unreadable(f"cannot be read: {(error.strerror or str(error)).lower()}") from None


def read_document(path: str, data: bytes | None = None) -> Document:
    """Decode `data`, or the file at `path`. Raises Unreadable."""
    if data is None:
        data = read_bytes(path)
    _check_size(path, len(data))
    try:
        raw, encoding = decode_notebook(data) if is_notebook_path(path) else decode_source(data)
    except Undecodable as error:
        lines = re.split(r"\r\n?|\n", error.before.decode(errors="replace"))
        raise Unreadable(error.cause, Position(len(lines), len(lines[-1]) + 1)) from None
    document = _build(path, raw)
    document.encoding, document.data = encoding, data
    return document


def document_from_text(path: str, text: str) -> Document:
    """A document for text that an editor has already decoded. Raises Unreadable."""
    _check_size(path, len(text))
    return _build(path, text.removeprefix("\ufeff"))


def _check_size(path: str, size: int) -> None:
    try:
        check_size(size, MAX_NOTEBOOK_BYTES if is_notebook_path(path) else MAX_SOURCE_BYTES)
    except Fault as fault:
        raise Unreadable(fault.cause) from None


def _build(path: str, raw: str) -> Document:
    if not is_notebook_path(path):
        text = normalise(raw)
        return Document(path, raw, text, text)
    from mxlint.source.notebook import read_notebook

    try:
        notebook = read_notebook(raw)
    except Fault as fault:
        column = fault.offset - raw.rfind("\n", 0, fault.offset)
        position = Position(raw.count("\n", 0, fault.offset) + 1, column)
        raise Unreadable(fault.cause, position) from None
    document = Document(path, raw, notebook.text, notebook.source, cells=notebook.cells)
    document.problems = tuple(map(document.unreadable, notebook.faults))
    return document
