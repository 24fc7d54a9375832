"""Compares lines of text by value, apart from what is about the run and not its results."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from mxlint.verify.evidence.checks import (
    ABSOLUTE_TOLERANCE,
    RELATIVE_TOLERANCE,
    Check,
    Distance,
    Moment,
    relative_error,
)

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


class TextLine(NamedTuple):
    moment: Moment
    number: int
    text: str
    form: str
    """The text without its numbers and spaces."""
    numbers: tuple[str | None, ...]
    """None stands for a timing."""


def parse_line(moment: Moment, number: int, text: str, ignored: Sequence[str] = ()) -> TextLine:
    plain = text
    for word in ignored:
        plain = plain.replace(word, "")
    plain = _INCIDENTAL.sub("", plain)
    numbers = tuple(
        None if _is_timing(plain, each) else each[0] for each in _NUMBER.finditer(plain)
    )
    return TextLine(moment, number, text[:200], "".join(_NUMBER.sub("#", plain).split()), numbers)


def _is_timing(text: str, number: re.Match[str]) -> bool:
    before = text[max(0, number.start() - 40) : number.start()]
    return bool(_TIME_BEFORE.search(before) or _TIME_AFTER.match(text, number.end()))


def compare_lines(
    kind: str, place: str, old: Sequence[TextLine], new: Sequence[TextLine], is_complete: bool
) -> Iterator[Check]:
    """Lines of one form are paired in order. `place` is what comes before a line's number."""
    if not is_complete:
        old, new = old[: len(new)], new[: len(old)]
    theirs = _by_form(new)
    for form, lines in _by_form(old).items():
        columns = [_Column(each) for each in zip(*(line.numbers for line in lines), strict=False)]
        for line, other in zip(
            lines, itertools.chain(theirs[form], itertools.repeat(None)), strict=False
        ):
            what = f"{place} {line.number}"
            if other is None:
                instead = new[line.number - 1].text if line.number <= len(new) else "(nothing)"
                distance = Distance(math.inf, line.text, instead)
                yield Check(kind, (place, form), line.moment, what, distance, is_result=False)
                continue
            for index, (column, a, b) in enumerate(
                zip(columns, line.numbers, other.numbers, strict=False)
            ):
                if a and b:
                    is_exact = not _has_fraction(a + b)
                    distance = Distance(column.error(a, b), line.text, other.text)
                    tolerance = 0 if is_exact else RELATIVE_TOLERANCE
                    subject = place, form, index
                    yield Check(
                        kind, subject, line.moment, what, distance, tolerance, column.is_result
                    )
    if old or new:
        extra = new[len(old)].text if len(new) > len(old) else None
        distance = Distance(math.inf, "(nothing)", extra) if extra else Distance(0.0)
        moment = old[-1].moment if old else Moment(math.inf, 0)
        yield Check(kind, (place,), moment, f"{place} {len(old) + 1}", distance, is_result=False)


def _by_form(lines: Sequence[TextLine]) -> defaultdict[str, list[TextLine]]:
    groups = defaultdict(list)
    for line in lines:
        groups[line.form].append(line)
    return groups


class _Column:
    """The numbers at one place in the lines of one form."""

    def __init__(self, numbers: Sequence[str | None]) -> None:
        values = [value for each in numbers if each and math.isfinite(value := float(each))]
        # A value near zero carries the rounding of its larger fellows.
        self._size = max(median(map(abs, values or [0])), ABSOLUTE_TOLERANCE / RELATIVE_TOLERANCE)
        is_counter = values == sorted(values) or values == sorted(values, reverse=True)
        self.is_result = any(_has_fraction(each or "") for each in numbers) or not is_counter

    def error(self, old: str, new: str) -> float:
        if old == new:
            return 0.0
        error = relative_error(float(old), float(new), self._size)
        rounding = 1.01 * min(_last_digit(old), _last_digit(new))
        return (
            max(0.0, error - rounding / max(self._size, abs(float(old))))
            if error < math.inf
            else error
        )


def _has_fraction(number: str) -> bool:
    return "." in number or "e" in number


def _last_digit(number: str) -> float:
    digits, _, exponent = number.partition("e")
    decimals = len(digits.partition(".")[2])
    # Rounding may flip a printed digit, but with fewer than two that is no longer a detail.
    return float(f"1e{int(exponent or 0) - decimals}") if decimals > 1 else 0.0
