"""A notebook as a script. Magics that affect its code, such as `%cd`, are carried out."""

from __future__ import annotations

import re

from mxlint.source.document import Document
from mxlint.verify.probe.magics import MAGICS, RUN_MAGIC

# The `%` is optional, as in IPython. These patterns see only the lines that are not Python.
_MAGIC = re.compile(r"([ \t]*)(?:%|!(?=mkdir ))?(\w+)(?:[ \t]+(.*))?")
_SHELL = re.compile(r"[ \t]*(?:!(?!mkdir )|%%(?:bash|sh|script)\b)")
_CELL_MAGIC = re.compile(r"\s*%%")


def runnable_text(document: Document) -> str:
    """`document.text` with a call in place of each magic in `MAGICS`. Line numbers stay."""
    lines = document.text.split("\n")
    for index, line in _masked_lines(document):
        magic = _MAGIC.fullmatch(line.rstrip())
        if magic and magic[2] in MAGICS:
            lines[index] = f"{magic[1]}{RUN_MAGIC}({magic[2]!r}, {magic[3] or ''!r}, locals())"
    return "\n".join(lines)


def has_shell_commands(document: Document) -> bool:
    return any(_SHELL.match(line) for _, line in _masked_lines(document))


def _masked_lines(document: Document) -> list[tuple[int, str]]:
    """(Index, source) of the lines that are not Python. A foreign cell gives only its `%%` line."""
    found = []
    for cell in document.cells:
        first = document.text.count("\n", 0, cell.start)
        source, code = document.source[cell.start : cell.end], document.text[cell.start : cell.end]
        is_foreign = _CELL_MAGIC.match(source) and not code.strip()
        pairs = zip(source.split("\n"), code.split("\n"), strict=True)
        for index, (line, masked) in enumerate(pairs, first):
            if line != masked and (not is_foreign or _CELL_MAGIC.match(line)):
                found.append((index, line))
    return found
