"""Adapt a call's axes and sizes when its input gets a new first axis for the batch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mxlint.knowledge.shapes import INFER, RESHAPE_CODES


def shifted_axis(axis: int) -> int:
    """An axis that is counted from the end stays as it is."""
    return axis if axis < 0 else axis + 1


def shifted_order(axes: Iterable[int]) -> tuple[int, ...]:
    """The axes of a `transpose` that keeps the batch first: (1, 0) becomes (0, 2, 1)."""
    return (0, *map(shifted_axis, axes))


def batch_length(sizes: Sequence[int | None], *, has_copy_code: bool) -> str | None:
    """The reshape code for the batch axis before these sizes; None if `len(x)` is needed.

    An unknown size (None) is taken to be positive. `mx.np` has no code to copy an axis.
    """
    if all(size is None or size > 0 for size in sizes):
        return INFER
    return RESHAPE_CODES[1].copy if has_copy_code else None
