"""Adapt a call's axes and sizes when its input gets a new first axis for the batch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mxlint.knowledge.shapes import INFER, RESHAPE_CODES


def shifted_axis(axis: int) -> int:
    """The axis's number once a batch axis is put first: 1 becomes 2, and -1 stays -1."""
    return axis if axis < 0 else axis + 1


def shifted_order(axes: Iterable[int]) -> tuple[int, ...]:
    """The axes of a `transpose` that keeps the batch first: (1, 0) becomes (0, 2, 1)."""
    return (0, *map(shifted_axis, axes))


def batch_length(sizes: Sequence[int | None], *, has_copy_code: bool) -> str | None:
    """The reshape code to put before `sizes` for the batch axis; None if `len(x)` is needed.

    That is -1 if all sizes are positive or unknown (None). Else it is 0, which `mx.np` lacks.
    """
    if all(size is None or size > 0 for size in sizes):
        return INFER
    return RESHAPE_CODES[1].copy if has_copy_code else None
