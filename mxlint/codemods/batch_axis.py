"""How the arguments of a call on one sample change when a batch axis goes before its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from mxlint.knowledge.shapes import INFER, RESHAPE_CODES


def shifted_axis(axis: int) -> int:
    """An axis that is counted from the end stays as it is."""
    return axis if axis < 0 else axis + 1


def shifted_order(axes: Iterable[int]) -> tuple[int, ...]:
    """The axes of a `transpose`."""
    return (0, *map(shifted_axis, axes))


def batch_length(sizes: Sequence[int | None], *, has_copy_code: bool) -> str | None:
    """What goes before these sizes in a `reshape`, or None if only the real length will do.

    A size that is None is unknown, and taken to be positive. `mx.np` has no code to copy an axis.
    """
    if all(size is None or size > 0 for size in sizes):
        return INFER
    return RESHAPE_CODES[1].copy if has_copy_code else None
