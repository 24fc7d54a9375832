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
_REST = r"(?:.*\\\n)*.*"
_ESCAPE = re.compile(
    rf"(?P<indent>[ \t]*)(?P<target>[\w.,\[\]()*'\" \t]+=[ \t]*(?=[%!]))?(?P<magic>[%!?]{_REST})"
)
_HELP = re.compile(r"(?P<indent>[ \t]*)(?P<target>)(?P<magic>[\w.*\[\]]+\?\??[ \t]*$)", re.M)
_TIMER = re.compile(r"%(?:time|timeit|prun)(?:[ \t]+-(?:[nrp][ \t]*\d+|[oqtc]\b))*[ \t]+(?=[^\s#])")
_COMPOUND = re.compile(r"(?:for|while|with|if|try|def|class|async)\b|[%!-]")
_TOKEN = re.compile(rf"{LITERAL.pattern}|\\\n|[()\[\]{{}}\n]", re.DOTALL)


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
    while position < len(source):
        if escape := _ESCAPE.match(source, position) or _HELP.match(source, position):
            mask = _mask(escape)
            parts.append(mask)
            position += len(mask)
        end = _end_of_statement(source, position)
        parts.append(source[position:end])
        position = end
    return "".join(parts)


def _mask(escape: re.Match[str]) -> str:
    """The stand-in for the start of the line. The statement that a timer runs stays in place."""
    indent, target, magic = escape["indent"], escape["target"] or "", escape["magic"]
    timer = _TIMER.match(magic)
    if timer and not _COMPOUND.match(magic, timer.end()):
        return indent + (target or "0;").ljust(len(target) + timer.end())
    stand_in = "..." if target else "pass" if indent else ""
    if len(stand_in) > len(magic.partition("\n")[0]):
        stand_in = "0"
    return indent + target + stand_in + blank(magic)[len(stand_in) :]


def _end_of_statement(source: str, start: int) -> int:
    """A line inside brackets or a string is never a magic, even if it starts with `%`."""
    depth = 0
    for token in _TOKEN.finditer(source, start):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        elif token[0] == "\n" and depth <= 0:
            return token.end()
    return len(source)
