"""Mask IPython's own syntax in a cell with Python of the same length."""

from __future__ import annotations

import re

from mxlint.source.text import LITERAL, blank

_PYTHON_CELL_MAGICS = frozenset(
    ("capture", "debug", "ipytest", "prun", "pypy", "python", "python3", "time", "timeit")
)
_CELL_MAGIC = re.compile(r"\s*%%(\w*).*")
_AUTOMAGIC = re.compile(
    r"(?:\s|#.*\n)*(?:alias|autoreload|cat|cd|conda|config|cp|env|history|load|load_ext|ls|mamba"
    r"|matplotlib|mkdir|mv|pip|pwd|pylab|reload_ext|reset|rm|rmdir|run|store|time|timeit|who|whos)"
    r"[ \t]+[^\s=(\[]"
)
_MAGIC = re.compile(r"[%!?](?:.*\\\n)*.*|[\w.*\[\]]+\?\??[ \t]*$", re.MULTILINE)
_INDENT = re.compile(r"[ \t]*")
_TIMER = re.compile(r"%(?:time|timeit|prun)(?:[ \t]+-(?:[nrp][ \t]*\d+|[oqtc]\b))*[ \t]+(?=[^\s#])")
_COMPOUND = re.compile(r"(?:for|while|with|if|try|def|class|async)\b|[%!-]")
_TOKEN = re.compile(rf"{LITERAL.pattern}|\\\n|[()\[\]{{}}\n]|=[ \t]*(?=[%!])", re.DOTALL)


def is_automagic(source: str) -> bool:
    """Whether a cell starts with a magic that lacks its `%`, such as `pip install`."""
    return bool(_AUTOMAGIC.match(source))


def mask_magics(source: str) -> str:
    """`source` has normalised line ends. A cell in another language becomes blank."""
    parts = []
    position = 0
    if cell_magic := _CELL_MAGIC.match(source):
        if cell_magic[1] not in _PYTHON_CELL_MAGICS:
            return blank(source)
        parts.append(blank(cell_magic[0]))
        position = cell_magic.end()
    is_value = False
    while position < len(source):
        indent = _INDENT.match(source, position)
        start = indent.end() if indent else position
        parts.append(source[position:start])
        if magic := _MAGIC.match(source, start):
            # An assignment needs a value, and a block at least one statement.
            stand_in = "..." if is_value else "pass" if start > position else ""
            parts.append(_mask(magic[0], stand_in, is_value))
            start += len(parts[-1])
        position, is_value = _next_place_for_magic(source, start)
        parts.append(source[start:position])
    return "".join(parts)


def _mask(magic: str, stand_in: str, is_value: bool) -> str:
    """What replaces the start of `magic`. The statement that a timer runs stays in place."""
    timer = _TIMER.match(magic)
    if timer and not _COMPOUND.match(magic, timer.end()):
        return ("" if is_value else "0;").ljust(timer.end())
    if len(stand_in) > len(magic.partition("\n")[0]):
        stand_in = "0"
    return stand_in + blank(magic)[len(stand_in) :]


def _next_place_for_magic(source: str, start: int) -> tuple[int, bool]:
    """The next statement's start, or (with True) that of a value such as in `a = !ls`.

    Nothing inside brackets or a string is a magic, even a line that starts with `%`.
    """
    depth = 0
    for token in _TOKEN.finditer(source, start):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        elif token[0][0] in "\n=" and depth <= 0:
            return token.end(), token[0] != "\n"
    return len(source), False
