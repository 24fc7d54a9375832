"""Lexical facts about Python text that need no parser."""

from __future__ import annotations

import re

MAX_SOURCE_BYTES = 5_000_000
MAX_NOTEBOOK_BYTES = 200_000_000

_STRING = (
    r'"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*(?:"""|\Z)'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*(?:'''|\Z)"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
    r"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'"
)
_UNCLOSED_STRING = r"""["'][^\n]*"""
LITERAL = re.compile(rf"#[^\n]*|{_STRING}|{_UNCLOSED_STRING}", re.DOTALL)
"""A comment, or a string without its prefix."""


class Fault(Exception):
    """Why a text cannot be checked, and where."""

    def __init__(self, cause: str, offset: int = 0) -> None:
        super().__init__(cause, offset)
        self.cause = cause
        self.offset = offset


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Fault(f"too large to check: over the limit of {limit // 1_000_000} MB")


def normalise(raw: str) -> str:
    """End every line, the last one too, in a line feed."""
    text = raw.replace("\r\n", "\n").replace("\r", "\n") if "\r" in raw else raw
    return text + "\n" if text and text[-1] != "\n" else text


def split_lines(text: str) -> list[str]:
    """Lines with their ends. Unlike `str.splitlines`, a form feed or U+2028 ends no line."""
    return re.findall(r"[^\r\n]*(?:\r\n|[\r\n])|[^\r\n]+", text)


def blank(text: str) -> str:
    """The text with every character but the line feeds replaced by a space."""
    return "\n".join(" " * len(line) for line in text.split("\n"))


def offset_of(text: str, line: int, column: int) -> int:
    """The offset in normalised text that is nearest to `line` (from 1) and `column` (from 0)."""
    lines = text.split("\n", max(line, 1))[: max(line, 1)]
    start = sum(map(len, lines[:-1])) + len(lines) - 1
    return max(0, min(start + min(max(column, 0), len(lines[-1])), len(text) - 1))


def comments_in(code: str) -> list[str]:
    """The comments in a stretch of code that starts outside any string."""
    return [each for each in LITERAL.findall(code) if each[0] == "#"]
