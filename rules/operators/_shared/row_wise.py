"""Turn code for one sample's array into code for a whole batch of them."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.arrays.operations import Operation, integers, literal, operation_at
from mxlint.analysis.loops.iterations import Iteration
from mxlint.analysis.values import Array
from mxlint.codemods.batch_axis import batch_length, shifted_axis, shifted_order
from mxlint.codemods.splicing import operand, spliced
from mxlint.knowledge.arrays import REARRANGE_AXES, SORTS
from mxlint.source import tree

_ARITHMETIC = ("+", "-", "*", "/", "**", "%", "<", "<=", ">", ">=", "==", "!=")


class Batched(NamedTuple):
    """Code for an array with a row for each sample."""

    code: str
    is_row: bool = False
    """One sample's value is `code[i]`. Otherwise it keeps its batch axis: `code[i : i + 1]`."""
    rank: int = 2
    """Of the whole array. Where nothing shows it, that of a batch of vectors."""
    is_several: bool = False
    """It is a list or a tuple of such arrays."""


def style_of(iteration: Iteration, node: tree.Node) -> str | None:
    """ "nd" or "np" for an MXNet array, else None."""
    found = (each for each in iteration.program.values_of(node) if isinstance(each, Array))
    return next((each.style for each in found), None)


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
    iteration: Iteration, node: tree.Node, inner: Callable[[tree.Node], Batched | None]
) -> Batched | None:
    """One operation for all samples at once, if it treats each row by itself.

    `inner` gives the same for the operation's operands.
    """
    match node:
        case tree.BinOp(op=op) | tree.Compare(ops=[op]) | tree.UnaryOp(op=op):
            parts = {e: inner(e) for e in node.children() if not iteration.is_fixed(e)}
            known = {part: each for part, each in parts.items() if each and not each.is_several}
            forms = {each.is_row for each in known.values()}
            if op not in _ARITHMETIC or len(known) < len(parts) or len(forms) != 1:
                return None
            code = spliced(node, {part: each.code for part, each in known.items()})
            return Batched(code, forms.pop(), max(each.rank for each in known.values()))
        case tree.Subscript() if iteration.is_fixed(node.index):
            whole = inner(node.value)
            return whole and _indexed(iteration, node, whole)
    operation = operation_at(iteration.program, node)
    subject = varying_operand(iteration, node)
    whole = inner(subject) if operation and subject and operation.event.kind != "sync" else None
    if not operation or not subject or not whole or whole.is_several:
        return None
    return _applied(iteration, operation, subject, whole)


def _indexed(iteration: Iteration, node: tree.Subscript, whole: Batched) -> Batched | None:
    program, code = iteration.program, operand(node.value, whole.code)
    if whole.is_several:
        return Batched(f"{code}[{node.index.text}]")
    indices, is_row = arrays.indices_of(node), whole.is_row
    if not is_row:
        first, *indices = indices
        is_row = literal(program, first) in (0, -1)
        if not is_row and not (isinstance(first, tree.Slice) and arrays.is_whole(first)):
            return None
    picks = [each for each in indices if not isinstance(each, tree.Slice)]
    if any(type(literal(program, each)) is not int for each in picks):
        return None
    if indices:
        code += f"[:, {', '.join(each.text for each in indices)}]"
    return _settled(iteration, node, Batched(code, is_row, max(whole.rank - len(picks), 1)))


def _settled(iteration: Iteration, node: tree.Node, result: Batched) -> Batched:
    """An element of an `mx.nd` array has the shape (1,), like a batch of one number."""
    is_element = result.rank == 1 and style_of(iteration, node) != "np"
    return result._replace(is_row=False) if is_element else result


def _applied(
    iteration: Iteration, operation: Operation, subject: tree.Node, whole: Batched
) -> Batched | None:
    program, call, row = iteration.program, operation.call, operation.row
    same = whole._replace(code=spliced(call, {subject: whole.code}))
    if operation.option("out") or operation.option("exclude"):
        return None
    if operation.name in REARRANGE_AXES:
        return _rearranged(iteration, operation, subject, whole)
    if operation.name == "dot":
        return same if not whole.is_row and not operation.option("transpose_a") else None
    if not row or row.row_wise == "never" or not row.is_pure or operation.name == "array":
        return None
    if row.row_wise == "always":
        is_elementwise = (
            row.keeps_shape or row.rank == "+1"
        ) and operation.name != "L2Normalization"
        return same if is_elementwise or not whole.is_row else None
    given = operation.option("axis")
    axis = literal(program, given) if given else row.default_axis
    if operation.name in SORTS and not given:
        axis = -1
    if row.outputs != "array" and literal(program, operation.option("ret_typ")) == "both":
        return None
    is_kept = literal(program, operation.option("keepdims")) in (True, 1)
    if axis is None and row.rank == "reduces" and not operation.options:
        return _reduced_whole(iteration, operation, subject, whole)
    if type(axis) is not int or (not whole.is_row and (axis == 0 or whole.rank == 1)):
        return None
    if whole.is_row and given and axis >= 0:
        shifted = spliced(call, {subject: whole.code, given.value: str(shifted_axis(axis))})
        same = same._replace(code=shifted)
    is_reduced = (row.rank == "reduces" or operation.name.startswith("argm")) and not is_kept
    rank = whole.rank + (row.rank == "+1") - is_reduced
    return _settled(iteration, call, same._replace(rank=max(rank, 1)))


def _flattened(subject: tree.Node, whole: Batched, style: str | None) -> str | None:
    """`mx.np` has no code for "keep this axis", so there the rank must be right already."""
    code = operand(subject, whole.code)
    return f"{code}.flatten()" if style != "np" else code if whole.rank == 2 else None


def _reduced_whole(
    iteration: Iteration, operation: Operation, subject: tree.Node, whole: Batched
) -> Batched | None:
    flat = _flattened(subject, whole, style_of(iteration, subject))
    if flat is None:
        return None
    result = Batched(f"{flat}.{operation.name}(axis=1)", is_row=True, rank=1)
    return _settled(iteration, operation.call, result)


def _rearranged(
    iteration: Iteration, operation: Operation, subject: tree.Node, whole: Batched
) -> Batched | None:
    numbers = integers(iteration.program, operation.options)
    code, style = operand(subject, whole.code), style_of(iteration, subject)
    if operation.name == "transpose":
        if not numbers or None in numbers or (not whole.is_row and numbers[0] != 0):
            return None
        order = tuple(each for each in numbers if each is not None)
        axes = shifted_order(order) if whole.is_row else order
        return Batched(f"{code}.transpose({axes})", whole.is_row, len(axes))
    if operation.name == "squeeze":
        is_batch_axis = not whole.is_row and numbers == [0]
        return whole._replace(code=code, is_row=True) if is_batch_axis else None
    if numbers in ([-1], [1, -1]) and (flat := _flattened(subject, whole, style)):
        return Batched(flat, is_row=numbers == [-1])
    if not numbers or numbers[0] != 1 or any(each is not None and each < -1 for each in numbers):
        return None
    sizes = [each.text for each in _sizes(operation)][1:]
    first = batch_length(numbers[1:], has_copy_code=style != "np")
    if first is None or len(sizes) != len(numbers) - 1 or not sizes:
        return None
    return Batched(f"{code}.reshape(({', '.join([first, *sizes])}))", rank=len(numbers))


def _sizes(operation: Operation) -> list[tree.Node]:
    given = [each.value for each in operation.options]
    is_tuple = len(given) == 1 and isinstance(given[0], tree.Collection)
    return list(given[0].children()) if is_tuple else given


def is_unconditional(iteration: Iteration, node: tree.Node) -> bool:
    """Whether the expression is computed whenever its statement of the body is reached."""
    statement = iteration.statement_of(node)
    lazy = (tree.IfExp, tree.BoolOp, tree.Lambda, tree.Comprehension)
    around = [each for each in syntax.ancestors(node) if syntax.contains(statement, each)]
    is_in_test = isinstance(statement, tree.If) and syntax.contains(statement.test, node)
    is_simple = not syntax.blocks(statement) or is_in_test
    return is_simple and not any(isinstance(each, lazy) for each in around)
