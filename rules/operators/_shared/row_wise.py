"""Turn code for one sample's array into code for a whole batch of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.arrays.operations import Operation, integers, operation_at
from mxlint.analysis.loops.iterations import Iteration
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import indices_of
from mxlint.analysis.values import Array, is_default
from mxlint.codemods.batch_axis import batch_length, shifted_axis, shifted_order
from mxlint.codemods.splicing import operand, spliced
from mxlint.knowledge.arrays import REARRANGE_AXES, SORTS
from mxlint.source import tree

from .options import certain_value

_ARITHMETIC = ("+", "-", "*", "/", "**", "%", "<", "<=", ">", ">=", "==", "!=")


class Batched(NamedTuple):
    """Code for an array with a row for each sample."""

    code: str
    is_row: bool = False
    """True if one sample's value is `code[i]`, False if it is `code[i : i + 1]`."""
    rank: int = 2
    """The number of axes, with the batch axis. If unknown, the samples are taken to be vectors."""
    is_several: bool = False
    """True if the code gives a list or a tuple of batched arrays."""


def style_of(program: Program, node: tree.Node) -> str | None:
    """The style of the MXNet array that the node gives, "nd" or "np"; None for anything else."""
    return next((each.style for each in program.values_of(node) if isinstance(each, Array)), None)


def varying_operand(iteration: Iteration, node: tree.Node) -> tree.Node | None:
    """The one operand of an operation that is not the same for all samples."""
    if isinstance(node, tree.BinOp) and node.op in _ARITHMETIC:
        varying = [each for each in (node.left, node.right) if not iteration.is_fixed(each)]
        return varying[0] if len(varying) == 1 else None
    operation = operation_at(iteration.program, node)
    if operation and all(iteration.is_fixed(each) for each in operation.options):
        return operation.operand
    return None


def batched(
    iteration: Iteration, node: tree.Node, batch_operand: Callable[[tree.Node], Batched | None]
) -> Batched | None:
    """Rewrite one operation for all samples at once; None unless it treats each row by itself.

    `batch_operand` gives an operand's batched code: with `xs` for `x`, `x / 2` becomes `xs / 2`.
    """
    match node:
        case tree.BinOp(op=op) | tree.Compare(ops=[op]) | tree.UnaryOp(op=op):
            parts = {e: batch_operand(e) for e in node.children() if not iteration.is_fixed(e)}
            known = {part: each for part, each in parts.items() if each and not each.is_several}
            forms = {each.is_row for each in known.values()}
            if op not in _ARITHMETIC or len(known) < len(parts) or len(forms) != 1:
                return None
            code = spliced(node, {part: each.code for part, each in known.items()})
            return Batched(code, forms.pop(), max(each.rank for each in known.values()))
        case tree.Subscript() if iteration.is_fixed(node.index):
            whole = batch_operand(node.value)
            return _indexed(iteration.program, node, whole) if whole else None
    operation = operation_at(iteration.program, node)
    subject = varying_operand(iteration, node)
    if not operation or not subject or operation.event.kind == "sync":
        return None
    whole = batch_operand(subject)
    if not whole or whole.is_several or operation.option("out") or operation.option("exclude"):
        return None
    rewrite = _rearranged if operation.name in REARRANGE_AXES else _applied
    return rewrite(iteration.program, operation, subject, whole)


def _indexed(program: Program, node: tree.Subscript, whole: Batched) -> Batched | None:
    """Batch an index into one sample: `x[0, 2]` becomes `xs[:, 2]` if `x` is `xs[i : i + 1]`."""
    code = operand(node.value, whole.code)
    if whole.is_several:
        return Batched(f"{code}[{node.index.text}]")
    indices, is_row = indices_of(node), whole.is_row
    if not is_row:
        first, *indices = indices
        is_row = certain_value(program, first) in (0, -1)
        if not is_row and not (isinstance(first, tree.Slice) and arrays.is_whole(first)):
            return None
    picks = [each for each in indices if not isinstance(each, tree.Slice)]
    if any(type(certain_value(program, each)) is not int for each in picks):
        return None
    if indices:
        code += f"[:, {', '.join(each.text for each in indices)}]"
    return _with_rank(program, node, Batched(code, is_row), whole.rank - len(picks))


def _with_rank(program: Program, node: tree.Node, result: Batched, rank: int) -> Batched:
    """Set the result's rank. `mx.nd` has no scalars, so there a vector never has `is_row`."""
    is_element = rank <= 1 and style_of(program, node) != "np"
    return Batched(result.code, result.is_row and not is_element, max(rank, 1))


def _applied(
    program: Program, operation: Operation, subject: tree.Node, whole: Batched
) -> Batched | None:
    """The call with the batch `whole` in place of its operand `subject`, and its axis shifted."""
    call, row = operation.call, operation.row
    result = whole._replace(code=spliced(call, {subject: whole.code}))
    if operation.name == "dot":
        return None if whole.is_row or operation.option("transpose_a") else result
    if not row or row.row_wise == "never" or not row.is_pure or operation.name == "array":
        return None
    if row.row_wise == "always":
        keeps_axes = row.keeps_shape or row.rank == "+1"
        is_elementwise = keeps_axes and operation.name != "L2Normalization"
        return result if is_elementwise or not whole.is_row else None
    choices = filter(None, map(operation.option, ("ret_typ", "keepdims")))
    if any(certain_value(program, each) in ("both", ...) for each in choices):
        return None
    axis_argument = operation.option("axis")
    default_axis = -1 if operation.name in SORTS else row.default_axis
    axis = certain_value(program, axis_argument) if axis_argument else default_axis
    is_total = axis is None and row.rank == "reduces" and not operation.options
    if is_total and (flat := _flattened(program, subject, whole)):
        return _with_rank(program, call, Batched(f"{flat}.{operation.name}(axis=1)", True), 1)
    if type(axis) is not int or (not whole.is_row and (axis == 0 or whole.rank == 1)):
        return None
    if whole.is_row and axis_argument and axis >= 0:
        changes = {subject: whole.code, axis_argument.value: str(shifted_axis(axis))}
        result = result._replace(code=spliced(call, changes))
    is_reduction = row.rank == "reduces" or operation.name.startswith("argm")
    drops_axis = is_reduction and certain_value(program, operation.option("keepdims")) != 1
    return _with_rank(program, call, result, whole.rank + (row.rank == "+1") - drops_axis)


def _flattened(program: Program, subject: tree.Node, whole: Batched) -> str | None:
    """Code for the batch with one flat row a sample; None if `mx.np` would have to reshape it."""
    code = operand(subject, whole.code)
    if style_of(program, subject) == "np":
        return code if whole.rank == 2 else None
    return f"{code}.flatten()"


def _rearranged(
    program: Program, operation: Operation, subject: tree.Node, whole: Batched
) -> Batched | None:
    """A `transpose`, `squeeze` or `reshape` for the whole batch."""
    numbers, code = integers(program, operation.options), operand(subject, whole.code)
    given = (each for option in operation.options for each in program.values_of(option.value))
    has_option = any(is_default(each) for value in given for each in value.contents())
    if has_option and (operation.name != "reshape" or numbers in ([-1], [1, -1])):
        return None
    if operation.name == "transpose":
        if not numbers or None in numbers or (not whole.is_row and numbers[0] != 0):
            return None
        order = tuple(each for each in numbers if each is not None)
        axes = shifted_order(order) if whole.is_row else order
        return Batched(f"{code}.transpose({axes})", whole.is_row, len(axes))
    if operation.name == "squeeze":
        is_batch_axis = not whole.is_row and numbers == [0]
        return whole._replace(code=code, is_row=True) if is_batch_axis else None
    if numbers in ([-1], [1, -1]) and (flat := _flattened(program, subject, whole)):
        return Batched(flat, is_row=numbers == [-1])
    if not numbers or numbers[0] != 1 or any(each is not None and each < -1 for each in numbers):
        return None
    written = [option.value for option in operation.options]
    if len(written) == 1 and isinstance(written[0], tree.Collection):
        written = written[0].items
    sizes = [size.text for size in written[1:]]
    first = batch_length(numbers[1:], has_copy_code=style_of(program, subject) != "np")
    if first is None or len(sizes) != len(numbers) - 1 or not sizes:
        return None
    return Batched(f"{code}.reshape(({', '.join([first, *sizes])}))", rank=len(numbers))
