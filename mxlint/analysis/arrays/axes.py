"""What operators do to an array's axes, whether their lengths are numbers or unknowns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from mxlint.analysis.arrays.operations import Operation, flag, integers
from mxlint.analysis.program import Program
from mxlint.knowledge.arrays import MOVE_AXES
from mxlint.source import tree

Length = TypeVar("Length")


def changes_axes(operation: Operation) -> bool:
    """Whether the operation reorders, adds or reduces axes: the cases `axes_after` handles."""
    return operation.name in MOVE_AXES or _reduces(operation)


def axes_after(
    program: Program, operation: Operation, axes: Sequence[Length], one: Length
) -> list[Length] | None:
    """The lengths of the result's axes, given the operand's; None if unknown. `one` is length 1."""
    if _reduces(operation):
        return _reduced(program, operation, axes, one)
    rank = len(axes) + (operation.name == "expand_dims")
    match operation.name, _positions(program, operation.options, rank):
        case "transpose", [*order]:
            return [axes[position] for position in order]
        case "swapaxes", [first, second]:
            swapped = list(axes)
            swapped[first], swapped[second] = axes[second], axes[first]
            return swapped
        case "expand_dims", [position]:
            return [*axes[:position], one, *axes[position:]]
    return None


def broadcast_axes(
    left: Sequence[Length], right: Sequence[Length], one: Length, unknown: Callable[[], Length]
) -> list[Length]:
    """The axis lengths after broadcasting: (3, 1) and (4,) give (3, 4). `one` is length 1."""
    rank = max(len(left), len(right))
    padded = ([one] * (rank - len(axes)) + list(axes) for axes in (left, right))
    result = []
    for first, second in zip(*padded, strict=True):
        if second in (first, one):
            result.append(first)
        else:
            result.append(second if first == one else unknown())
    return result


def _reduces(operation: Operation) -> bool:
    return operation.row is not None and operation.row.rank == "reduces"


def _reduced(
    program: Program, operation: Operation, axes: Sequence[Length], one: Length
) -> list[Length] | None:
    axis, keeps_axes = operation.option("axis"), flag(program, operation, "keepdims")
    reduced = _positions(program, [axis], len(axes)) if axis else None
    if reduced is None or keeps_axes is None or operation.option("exclude"):
        return None
    if keeps_axes:
        return [one if position in reduced else length for position, length in enumerate(axes)]
    return [length for position, length in enumerate(axes) if position not in reduced]


def _positions(program: Program, arguments: list[tree.Argument], rank: int) -> list[int] | None:
    """The axes that the arguments name, from 0: -1 gives [2] at rank 3. None if any is unknown."""
    axes = integers(program, arguments) or [None]
    valid = [axis % rank for axis in axes if axis is not None and -rank <= axis < rank]
    return valid if len(valid) == len(axes) else None
