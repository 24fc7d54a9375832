"""Compares what two programs print, apart from what is about the run and not its results."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import basename
from typing import NamedTuple

from mxlint.verify.recording import Recording

_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?|\bnan\b|-?\binf\b")
_INCIDENTAL = re.compile(
    r"\d+:\d\d:\d\d(?:[.,]\d+)?|0x[0-9a-f]{6,}"  # times of day and addresses
    r"|hybrid|_shared|_pinned|workers?\W+\d+",  # what a fix is meant to change
    re.IGNORECASE,
)
_TIME_BEFORE = re.compile(
    r"(?<![a-z])(time|speed|elapsed|took|throughput|eta|duration|latency|fps|wps|seconds|ms)"
    r"(\W+(cost|taken|used|spent|per \w+|s|ms))?[^\w,;]*$",
    re.IGNORECASE,
)
_TIME_AFTER = re.compile(
    r"\s*k?(([mµun]?s|secs?|(milli)?seconds?|min(ute)?s?|fps|wps)\b(?!\s*[=:])"
    r"|\w*\s*(/|per )\s*s(ec|econd)?\b)",
    re.IGNORECASE,
)


class Line(NamedTuple):
    time: float
    text: str
    template: str
    """The text without its numbers and spaces."""
    numbers: tuple[str | None, ...]
    """None stands for a timing."""


class Comparison(NamedTuple):
    number: int
    old: Line | None
    new: Line | None
    is_equal: bool
    has_results: bool
    """Decimal numbers were compared, not only words and counters."""


@dataclass
class PrintedText:
    old: Recording
    twin: Recording
    new: Recording
    tolerance: float

    def compare(self) -> Iterator[Comparison]:
        """Line by line; the first line that only one side has ends it."""
        old, twin, new = map(_lines, (self.old, self.twin, self.new))
        varying = self._varying_numbers(old, twin)
        for index in range(max(len(old), len(new))):
            mine, again, theirs = (s[index] if index < len(s) else None for s in (old, twin, new))
            if mine is None or theirs is None:
                if (mine is None) == (again is None) or (mine and not self.twin.finished):
                    yield Comparison(index + 1, mine, theirs, False, False)
                return
            if again is not None and again.template != mine.template:
                continue
            pairs = [
                (a, b)
                for place, (a, b) in enumerate(zip(mine.numbers, theirs.numbers, strict=False))
                if a and b and place not in varying[mine.template]
            ]
            is_equal = mine.template == theirs.template and all(self._close(*p) for p in pairs)
            yield Comparison(index + 1, mine, theirs, is_equal, any("." in a for a, _ in pairs))

    def _varying_numbers(self, old: list[Line], twin: list[Line]) -> dict[str, set[int]]:
        """A number that varies in one line varies in every line of that form."""
        varying: dict[str, set[int]] = defaultdict(set)
        for mine, again in zip(old, twin, strict=False):
            if mine.template == again.template:
                pairs = enumerate(zip(mine.numbers, again.numbers, strict=False))
                varying[mine.template] |= {
                    place for place, (a, b) in pairs if a and b and not self._close(a, b, 0)
                }
        return varying

    def _close(self, old: str, new: str, last_digits: float = 1.01) -> bool:
        if old == new or not any(mark in old + new for mark in ".e"):
            return old == new
        rounding = last_digits * min(_last_digit(old), _last_digit(new))
        return math.isclose(float(old), float(new), rel_tol=self.tolerance, abs_tol=rounding + 1e-6)


def _last_digit(number: str) -> float:
    digits, _, exponent = number.partition("e")
    decimals = len(digits.partition(".")[2])
    # Rounding may flip a printed digit, but with fewer than two that is no longer a detail.
    return float(f"1e{int(exponent or 0) - decimals}") if decimals > 1 else 0.0


def _lines(recording: Recording) -> list[Line]:
    program = recording.request.program
    lines = []
    for time, text in recording.printed:
        plain = _INCIDENTAL.sub(
            "", text.replace(program.path, "").replace(basename(program.path), "")
        )
        numbers = tuple(
            None if _is_timing(plain, found) else found[0] for found in _NUMBER.finditer(plain)
        )
        template = "".join(_NUMBER.sub("#", plain).split())
        if template:
            lines.append(Line(time, text.strip(), template, numbers))
    return lines


def _is_timing(text: str, number: re.Match[str]) -> bool:
    before = text[max(0, number.start() - 40) : number.start()]
    return bool(_TIME_BEFORE.search(before) or _TIME_AFTER.match(text, number.end()))
