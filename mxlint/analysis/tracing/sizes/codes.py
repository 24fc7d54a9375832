"""Find the special codes with which MXNet's reshape gives the wanted sizes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis.tracing.sizes.algebra import Size
from mxlint.knowledge.shapes import INFER, ReshapeCodes


class Wanted(NamedTuple):
    size: Size
    text: str | None
    """The user's code for the size; None if that code must be replaced."""


def codes_for(given: list[Size], wanted: list[Wanted], codes: ReshapeCodes) -> list[str] | None:
    """Reshape codes from axes `given` to `wanted`: (a, b, c) to (a * b, c) is -3, 0 on 1.x."""
    return next(_ways(given, wanted, codes, may_infer=True), None)


def _ways(
    given: list[Size], wanted: list[Wanted], codes: ReshapeCodes, may_infer: bool
) -> Iterator[list[str]]:
    """Each way to write the wanted sizes, the plainest first. Only one may be inferred (-1)."""
    if not wanted:
        yield []
        return
    for texts, used in _next_steps(given, wanted, codes):
        if may_infer or texts != [INFER]:
            # After a split, MXNet puts an inferred size in the wrong place.
            is_plain = texts != [INFER] and len(texts) == 1
            rest = _ways(given[used:], wanted[len(texts) :], codes, may_infer and is_plain)
            yield from (texts + each for each in rest)


def _next_steps(
    given: list[Size], wanted: list[Wanted], codes: ReshapeCodes
) -> Iterator[tuple[list[str], int]]:
    """Each way to write the next wanted size or two, and how many input axes that consumes."""
    first = wanted[0]
    if first.text:
        yield [first.text], 1
    if given[:1] == [first.size]:
        yield [codes.copy], 1
    if given[1:] and given[0] * given[1] == first.size:
        yield [codes.merge], 2
    if wanted[1:] and given[:1] == [first.size * wanted[1].size]:
        left, right = (None if e.text == INFER else e.text or e.size.code for e in wanted[:2])
        if left or right:
            yield [f"{codes.split}, {left or INFER}", INFER if left else right or INFER], 1
    if first.text in (None, INFER):
        yield from (([text], 1) for text in (INFER, first.size.code) if text)
