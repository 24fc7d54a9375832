from __future__ import annotations

from types import EllipsisType
from typing import TypeAlias

from mxlint.analysis import syntax
from mxlint.analysis.arrays.axes import axes_after, broadcast_axes, changes_axes
from mxlint.analysis.arrays.operations import Operation, agreed, integers, literal, operation_at
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Api, Items
from mxlint.knowledge import shapes
from mxlint.knowledge.arrays import REDUCTION_OPTIONS
from mxlint.knowledge.python import COUNTING_RANGES
from mxlint.source import tree

Shape: TypeAlias = tuple[int | EllipsisType | None, ...]
"""None is an axis of unknown length. A final `...` is any number of further axes."""
ANY_SHAPE: Shape = (...,)


def rank_of(program: Program, expression: tree.Node) -> int | None:
    shape = shape_of(program, expression)
    return None if ... in shape else len(shape)


def shape_of(program: Program, expression: tree.Node) -> Shape:
    """The shape as NumPy would give it: `()` for one element, where `mx.nd` says `(1,)`."""
    known = _known_shapes(program)
    if expression not in known:
        known[expression] = ANY_SHAPE  # Ends the recursion if the array is computed from itself.
        options = [_shape_at_origin(program, each) for each in origins_of(program, expression)]
        first_axis = agreed((shape[:1] for shape in options), ANY_SHAPE)
        partly_known = ANY_SHAPE if first_axis == ANY_SHAPE else (*first_axis, ...)
        known[expression] = agreed(options, partly_known)
    return known[expression]


@once_per_program
def _known_shapes(program: Program) -> dict[tree.Node, Shape]:
    return {}


def _shape_at_origin(program: Program, node: tree.Node) -> Shape:
    match node, bindings.parent_of(node):
        case tree.Name(), (tree.For() | tree.Generator()) as loop if loop.target is node:
            return _without_first_axis(shape_of(program, loop.iter))
        case tree.Constant(value=int() | float()), _:
            return ()
        case tree.Collection(items=[first, *_] as items), _ if not bindings.is_target(node):
            may_grow = not all(getattr(e, "is_exact", False) for e in program.values_of(node))
            return ANY_SHAPE if may_grow else (len(items), *shape_of(program, first))
        case tree.Subscript(), _:
            is_list = any(isinstance(each, Items) for each in program.values_of(node.value))
            is_row = not isinstance(node.index, tree.Slice)
            return ANY_SHAPE if is_list and is_row else _indexed_shape(program, node)
        case tree.Attribute(attr="T"), _:
            shape = shape_of(program, node.value)
            return ANY_SHAPE if ... in shape else shape[::-1]
        case tree.BinOp(op="+" | "-" | "*" | "/" | "**"), _:
            return _broadcast(program, node.left, node.right)
        case tree.UnaryOp(op="-"), _:
            return shape_of(program, node.operand)
    operation = operation_at(program, node)
    return _result_shape(program, operation) if operation else ANY_SHAPE


def _without_first_axis(shape: Shape) -> Shape:
    return shape if shape == ANY_SHAPE else shape[1:]


def _broadcast(program: Program, left: tree.Node, right: tree.Node) -> Shape:
    first, second = shape_of(program, left), shape_of(program, right)
    if any(isinstance(each, Items) for side in (left, right) for each in program.values_of(side)):
        return ANY_SHAPE
    if not first or not second:
        return first or second
    if ... in first or ... in second:
        return first if first == second else ANY_SHAPE
    return tuple(broadcast_axes(first, second, 1, lambda: None))


def is_new_axis(program: Program, index: tree.Node) -> bool:
    values = program.values_of(index)
    names = [each.name.rpartition(".")[2] for each in values if isinstance(each, Api)]
    return names == ["newaxis"] or literal(program, index) is None


def is_whole(index: tree.Node) -> bool:
    """Whether an index is `:` or `...`."""
    if isinstance(index, tree.Slice):
        return not (index.lower or index.upper or index.step)
    return isinstance(index, tree.Constant) and index.value is ...


def sole_position(index: tree.Node) -> tree.Node | None:
    """The `i` of the slice `i : i + 1`."""
    match index:
        case tree.Slice(
            lower=tree.Name() as start,
            upper=tree.BinOp(left=tree.Name() as same, op="+", right=tree.Constant(value=1)),
            step=None,
        ) if start.id == same.id:
            return start
    return None


def _indexed_shape(program: Program, node: tree.Subscript) -> Shape:
    """The shape of `x[...]`: if `x` is (8, 3, 5), then `x[0, :, None]` is (3, 1, 5)."""
    rest = shape_of(program, node.value)
    taken: Shape = ()
    for index in syntax.indices_of(node):
        if is_new_axis(program, index):
            taken += (1,)
            continue
        if isinstance(index, tree.Slice):
            length = rest[0] if is_whole(index) and rest and rest[0] is not ... else None
            taken += (1 if sole_position(index) else length,)
        elif is_whole(index) and index is syntax.indices_of(node)[-1]:
            break
        elif not _is_integer(program, index):
            return (*taken, ...)
        rest = _without_first_axis(rest)
    return (*taken, *rest)


def _is_integer(program: Program, index: tree.Node) -> bool:
    if type(literal(program, index)) is int:
        return True
    loops = [bindings.parent_of(each) for each in origins_of(program, index)]
    return all(
        isinstance(loop, tree.For | tree.Generator) and range_of(program, loop.iter)
        for loop in loops
    )


def range_of(program: Program, iterable: tree.Node) -> tree.Call | None:
    """The iterable as a call, if it is `range(...)` or a similar counter."""
    operation = operation_at(program, iterable)
    return operation.call if operation and operation.name in COUNTING_RANGES else None


def _result_shape(program: Program, operation: Operation) -> Shape:
    row, call = operation.row, operation.call
    if operation.name == "reshape":
        return _as_shape(integers(program, operation.options))
    if operation.event.kind == "call" and (position := shapes.shape_position(operation.event.name)):
        index, is_spread = position
        shape = syntax.argument(call, index, "shape", "size")
        sizes = [shape] if shape else []
        return _as_shape(integers(program, call.args if is_spread else sizes))
    if operation.operand is None:
        return ANY_SHAPE
    if keeps_shape(operation):
        return shape_of(program, operation.operand)
    if row and row.row_wise == "always" and row.rank == "2":  # such as `flatten`
        first = shape_of(program, operation.operand)[:1]
        return (1 if first == (1,) else None, None)
    is_reduction = row and row.rank == "reduces" and row.row_wise == "axis"
    if is_reduction and not any(map(operation.option, REDUCTION_OPTIONS)):
        return ()
    if changes_axes(operation):
        return _with_changed_axes(program, operation, shape_of(program, operation.operand))
    return ANY_SHAPE


def _with_changed_axes(program: Program, operation: Operation, shape: Shape) -> Shape:
    if ... in shape:
        leading = shape[:-1]
        match operation.name, integers(program, operation.options):
            case "transpose", [*order]:
                shape = (*leading, *[None] * (len(order) - len(leading)))
            case "expand_dims", [-1]:
                return shape
            case "expand_dims", [int(position)] if 0 <= position <= len(leading):
                pass  # The unknown axes stay at the end.
            case _:
                return ANY_SHAPE
    axes = axes_after(program, operation, shape, 1)
    return ANY_SHAPE if axes is None else tuple(axes)


def keeps_shape(operation: Operation) -> bool:
    return bool(operation.row and operation.row.keeps_shape) or operation.name in shapes.KEEP_SHAPE


def _as_shape(sizes: list[int | None] | None) -> Shape:
    """The shape for a reshape's sizes: [0, -1, 4] gives (None, None, 4)."""
    # MXNet's reshape codes below -1 stand for any number of axes.
    if sizes is None or any(size is not None and size < -1 for size in sizes):
        return ANY_SHAPE
    return tuple(size if size and size > 0 else None for size in sizes)


def measured_array(length: tree.Node, axis: int = 0) -> tree.Node | None:
    """The `x` of `x.shape[axis]` or, for axis 0, of `len(x)`."""
    match length:
        case tree.Subscript(value=tree.Attribute(value=array, attr="shape"), index=index):
            return array if isinstance(index, tree.Constant) and index.value == axis else None
        case tree.Call(func=func, args=[only]) if not axis and bindings.is_builtin(func, "len"):
            return only.value
    return None
