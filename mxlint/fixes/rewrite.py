"""Make edits to one document, keeping every byte outside them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby

from mxlint.findings import Edit
from mxlint.source.document import Document, Unreadable, document_from_text, read_document
from mxlint.source.magics import starts_with_cell_magic
from mxlint.source.notebook_json import Location, replace_sources
from mxlint.source.parse import parse
from mxlint.source.syntax import compiles, python2_obstacles
from mxlint.source.text import normalise

_LINE_END = re.compile(r"\r\n?|\n")


class EditRefused(Exception):
    """Why edits cannot be made."""


def rewrite(document: Document, edits: Sequence[Edit]) -> Document:
    """The edited document, parsed again. `edits` are sorted and disjoint. Raises EditRefused."""
    if any(span.start < 0 or span.end > len(document.text) for span, _ in edits):
        raise EditRefused("an edit lies outside the file")
    raw = _edit_cells(document, edits) if document.is_notebook else splice(document.raw, edits)
    try:
        result = _reread(document, raw)
        _check_compiles(document, result)
    except Unreadable as error:
        raise EditRefused(f"the result could not be read: {error.cause}") from None
    if len(result.problems) > len(document.problems):
        raise EditRefused("the result would break a cell")
    return result


def _check_compiles(old: Document, new: Document) -> None:
    """Refuse new text that does not compile on the Python that the old text compiled on."""
    if compiles(old.text):
        if not compiles(new.text):
            parse(new)
            raise EditRefused("the result would not compile")
        return
    parse(new)
    if parse(old).is_python2 and python2_obstacles(new.text) > python2_obstacles(old.text):
        raise EditRefused("the result would not run on Python 2")


def splice(raw: str, edits: Sequence[Edit], base: int = 0) -> str:
    """Apply the edits to `raw`, a file or a cell, and keep its own line ends.

    The edits' offsets count in `Document.text`, where every line end is one line feed, even if
    `raw` has CRLF. `base` is the offset in that text at which `raw` starts: 0 except for a cell.
    """
    ends = list(_LINE_END.finditer(raw))
    lacks_final_line_end = bool(raw) and raw[-1] not in "\r\n"
    if lacks_final_line_end:
        raw += ends[-1][0] if ends else "\n"
        ends = list(_LINE_END.finditer(raw))
    feeds = [feed.start() for feed in re.finditer("\n", normalise(raw))]

    def locate(offset: int) -> tuple[int, str]:
        """For an offset in `normalise(raw)`: the offset in `raw`, and that line's line end."""
        line = bisect_left(feeds, offset)
        if line == len(ends):
            return len(raw), ends[-1][0] if ends else "\n"
        return ends[line].start() - (feeds[line] - offset), ends[line][0]

    parts = []
    position = 0
    for span, text in edits:
        start, line_end = locate(span.start - base)
        parts += [raw[position:start], text.replace("\n", line_end)]
        position = locate(span.end - base)[0]
    result = _join([*parts, raw[position:]])
    return re.sub(r"(?:\r\n?|\n)\Z", "", result, count=1) if lacks_final_line_end else result


def _join(parts: list[str]) -> str:
    """Join the parts without merging a lone CR and a following LF into one line end."""
    joined: list[str] = []
    for part in filter(None, parts):
        is_merging = joined and joined[-1][-1] == "\r" and part[0] == "\n"
        joined.append("\r" + part if is_merging else part)
    return "".join(joined)


def _edit_cells(document: Document, edits: Sequence[Edit]) -> str:
    sources: dict[Location, str] = {}
    for cell, group in groupby(edits, key=lambda edit: document.cell_at(edit.span.start)):
        inside = list(group)
        if cell is None or inside[0].span.start < cell.start or inside[-1].span.end > cell.end:
            raise EditRefused("an edit reaches outside its cell")
        for (_, start, end), _ in inside:
            if document.text[start:end] != document.source[start:end]:
                raise EditRefused("an edit would replace an IPython magic")
        sources[cell.location] = splice(cell.raw, inside, cell.start)
        if starts_with_cell_magic(cell.raw) and not starts_with_cell_magic(sources[cell.location]):
            raise EditRefused("an edit would move a cell magic off the first line")
    return replace_sources(document.raw, sources)


def _reread(document: Document, raw: str) -> Document:
    if document.data is None:
        return document_from_text(document.path, raw)
    name = document.encoding.name
    try:
        if document.encoding.encode(document.raw) != document.data:
            raise EditRefused(f"writing the file as {name} would change bytes outside the fix")
        result = read_document(document.path, document.encoding.encode(raw))
    except UnicodeError:
        raise EditRefused(f"the new text cannot be written as {name}") from None
    if result.raw != raw or result.encoding != document.encoding:
        raise EditRefused("an edit would move the `# coding:` line")
    return result
