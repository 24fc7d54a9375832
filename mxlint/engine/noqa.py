"""`# noqa` comments, read so that flake8 and mxlint agree on what they hide."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from mxlint.source.text import LITERAL

# These patterns are not compiled here, because most files have no `noqa` comment.
_TOKEN = rf"(?s){LITERAL.pattern}|\\\n|\n"
_DIRECTIVE = (
    r"(?i)#[ \t]*(?P<file>(?:mxlint|flake8)[ \t]*[:=][ \t]*)?noqa\b"
    r"(?:[ \t]*:[ \t]*(?P<codes>(?:[A-Z]+[0-9]+\b[, \t]*)+))?"
)


class Directive(NamedTuple):
    start: int
    end: int
    codes: tuple[str, ...]
    """Codes or prefixes. A directive without any hides every code."""


class Suppressions:
    """The directives of one text, and which of them have hidden something."""

    def __init__(self, text: str) -> None:
        self._whole_file: list[Directive] = []
        self._by_line: dict[int, list[Directive]] = {}
        self._line_ends: list[int] = []
        """Offsets of the line ends, except those after a backslash or inside a string."""
        self._used: set[tuple[Directive, str]] = set()
        if "noqa" in text.lower():
            self._read(text)

    def _read(self, text: str) -> None:
        directives = re.compile(_DIRECTIVE)
        for token in re.finditer(_TOKEN, text):
            if token[0] == "\n":
                self._line_ends.append(token.start())
            elif token[0].startswith("#"):
                for match in directives.finditer(text, *token.span()):
                    codes = tuple(re.findall(r"\w+", (match["codes"] or "").upper()))
                    end = match.start() + len(match[0].rstrip(", \t"))
                    directive = Directive(match.start(), end, codes)
                    if not match["file"]:
                        self._by_line.setdefault(len(self._line_ends), []).append(directive)
                    elif not text[text.rfind("\n", 0, token.start()) + 1 : match.start()].strip():
                        self._whole_file.append(directive)

    def _at(self, offset: int) -> list[Directive]:
        return self._whole_file + self._by_line.get(bisect_left(self._line_ends, offset), [])

    def names(self, code: str, offset: int) -> bool:
        return any(code in directive.codes for directive in self._at(offset))

    def hides(self, code: str, offset: int) -> bool:
        """Whether a directive hides the code at this offset. Those that do are marked as used."""
        is_hidden = False
        for directive in self._at(offset):
            prefixes = [prefix for prefix in directive.codes if code.startswith(prefix)]
            self._used.update((directive, prefix) for prefix in prefixes)
            if prefixes or not directive.codes:
                is_hidden = True
        return is_hidden

    def unused(self) -> Iterator[tuple[Directive, str]]:
        """Each of mxlint's codes that has hidden nothing so far, with its directive."""
        for directives in (self._whole_file, *self._by_line.values()):
            for directive in directives:
                for code in directive.codes:
                    if code.startswith("MX") and (directive, code) not in self._used:
                        yield directive, code
