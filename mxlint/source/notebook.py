"""A Jupyter notebook's code cells as one Python module."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mxlint.source.deep import run_deep
from mxlint.source.magics import Masked, mask_automagic, mask_magics
from mxlint.source.nesting import check_nesting
from mxlint.source.notebook_json import Location, line_separator
from mxlint.source.syntax import check_text
from mxlint.source.text import MAX_SOURCE_BYTES, Fault, blank, check_size, normalise

_FIRST_CODE = re.compile(r"^([ \t]*)[^\s#]", re.MULTILINE)
_FUTURE_IMPORT = re.compile(r"^f(?=rom __future__ import [\w, ]+(?:#.*)?$)", re.MULTILINE)
# IPython accepts a cell that is indented as a whole. This header makes it valid Python.
_INDENTED_HEADER = "if True:\n"


class Cell(NamedTuple):
    number: int
    """The cell's number, from 1, counting markdown and empty cells too."""
    start: int
    end: int
    """This and `start` are offsets in the notebook's text. A blank line separates the cells."""
    raw: str
    """The cell's source with its own line ends."""
    location: Location  # The JSON keys that lead to the source: ("cells", 0, "source").
    is_broken: bool = False
    """The cell does not parse, and is blank in the notebook's text."""
    hidden_magics: tuple[str, ...] = ()
    """The masked magics, such as `%run`, that may run Python code which is not analysed."""


class Notebook(NamedTuple):
    text: str
    source: str
    cells: tuple[Cell, ...]
    faults: tuple[Fault, ...]


def read_notebook(raw: str) -> Notebook:
    """Join the Python cells of the notebook's JSON. Raises Fault, with an offset into `raw`."""
    code_cells = list(_code_cells(_load(raw)))
    # Start one large-stack thread for all cells, rather than one for each syntax check.
    return run_deep(lambda: _join(code_cells))


def _join(code_cells: list[tuple[int, Location, str]]) -> Notebook:
    texts: list[str] = []
    sources: list[str] = []
    cells: list[Cell] = []
    faults: list[Fault] = []
    end = -1
    follows_code = False
    for number, location, cell_raw in code_cells:
        source = normalise(cell_raw)
        check_size(end + len(source), MAX_SOURCE_BYTES)
        is_broken = False
        try:
            header, (code, hidden) = _python_of(source)
        except Fault as fault:
            header, code, hidden, is_broken = "", blank(source), [], True
            faults.append(Fault(fault.cause, end + 1 + fault.offset))
        if follows_code:
            # A `__future__` import is legal at the top of any cell, but not inside a module.
            code = _FUTURE_IMPORT.sub("#", code)
        follows_code = follows_code or bool(_FIRST_CODE.search(code))
        start = end + 1 + len(header)
        end = start + len(source)
        cells.append(Cell(number, start, end, cell_raw, location, is_broken, tuple(hidden)))
        texts.append(header + code)
        sources.append(header + source)
    return Notebook("\n".join(texts), "\n".join(sources), tuple(cells), tuple(faults))


def _python_of(source: str) -> tuple[str, Masked]:
    """A header to put before the cell, and its masked code. Raises Fault for a broken cell."""
    masked = mask_magics(source)
    code = masked.code
    first = _FIRST_CODE.search(code)
    header = _INDENTED_HEADER if first and first[1] else ""
    try:
        if code.endswith("\\\n") and "#" not in code[code.rfind("\n", 0, -1) + 1 :]:
            raise Fault("syntax error: the cell ends in a backslash", len(header + code) - 2)
        check_nesting(header + code)
        check_text(header + code)
    except Fault as fault:
        if automagic := mask_automagic(source):
            return "", automagic
        raise Fault(fault.cause, max(0, fault.offset - len(header))) from None
    return header, masked


def _load(raw: str) -> dict[str, Any]:
    if not raw.strip():
        return {"cells": []}  # Editors create a new notebook as an empty file.
    if raw.startswith("version https://git-lfs"):
        raise Fault("not a notebook: it is a Git LFS pointer; run `git lfs pull`")
    try:
        notebook = json.loads(raw)
    except json.JSONDecodeError as error:
        if raw.startswith("<<<<<<<", error.pos):
            raise Fault("not a notebook: it holds a merge conflict", error.pos) from None
        raise Fault(f"not a notebook: invalid JSON ({error.msg})", error.pos) from None
    except (RecursionError, ValueError):
        raise Fault("not a notebook: its JSON nests too deeply or holds a huge number") from None
    if not isinstance(notebook, dict):
        raise Fault("not a notebook: its JSON is not an object")
    return notebook


def _code_cells(notebook: dict[str, Any]) -> Iterator[tuple[int, Location, str]]:
    if not _is_python(notebook):
        return
    for number, (location, cell) in enumerate(_all_cells(notebook), 1):
        if not isinstance(cell, dict):
            raise Fault(f"not a notebook: cell {number} is not an object")
        if cell.get("cell_type") != "code" or not _is_python(cell):
            continue
        key = "input" if "input" in cell and "source" not in cell else "source"
        source = cell.get(key)
        lines: list[Any] = source if isinstance(source, list) else [source]
        if not all(isinstance(line, str) for line in lines):
            raise Fault(f"not a notebook: the source of cell {number} is not text")
        location = (*location, key)
        yield number, location, line_separator(location, lines).join(lines)


def _all_cells(notebook: dict[str, Any]) -> Iterator[tuple[Location, object]]:
    holders: list[tuple[Location, object]] = [((), notebook)]
    if "cells" not in notebook and isinstance(sheets := notebook.get("worksheets"), list):
        holders = [(("worksheets", index), sheet) for index, sheet in enumerate(sheets)]  # Format 3
    for location, holder in holders:
        cells = _member(holder, "cells")
        if not isinstance(cells, list):
            raise Fault("not a notebook: it has no list of cells")
        for index, cell in enumerate(cells):
            yield (*location, "cells", index), cell


def _is_python(notebook_or_cell: dict[str, Any]) -> bool:
    for keys in (("language_info", "name"), ("kernelspec", "language"), ("vscode", "languageId")):
        language = _member(notebook_or_cell, "metadata", *keys)
        if isinstance(language, str) and language:
            return "python" in language.lower() or language == "pyspark"
    return True


def _member(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
