"""The shape that an operator or a layer gives, in terms of the shapes that it takes."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import takewhile

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.flow import arrays
from mxlint.analysis.graphs.sizes.algebra import ONE, Equations, Shape, Size
from mxlint.analysis.graphs.sizes.fixed import fixed_size
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Const, Value
from mxlint.knowledge.shapes import SHAPE_KEEPING_LAYERS
from mxlint.source import tree


def broadcast(known: Equations, left: Shape, right: Shape) -> Shape:
    first, second = known.axes(left), known.axes(right)
    if first is None or second is None:
        return left if left is right else Shape()
    rank = max(len(first), len(second))
    pairs = zip(*([ONE] * (rank - len(each)) + each for each in (first, second)), strict=True)
    sizes = (a if b in (a, ONE) else b if a == ONE else Size.unknown() for a, b in pairs)
    return Shape(tuple(sizes), is_whole=True)


def of_operation(
    program: Program, known: Equations, operation: arrays.Operation, inputs: list[Shape]
) -> Shape:
    """`inputs` are the shapes of the arrays that it is given by position."""
    if operation.event.args.is_open or not inputs:
        return Shape()
    if operation.name == "batch_dot" and len(inputs) == 2:
        return _batch_product(program, known, operation, inputs)
    if operation.row and operation.row.keeps_shape and not inputs[2:]:
        return broadcast(known, inputs[0], inputs[-1])
    axes, rule = known.axes(inputs[0]), _RULES.get(operation.name)
    if operation.row and operation.row.rank == "reduces":
        rule = _reduced
    found = rule(program, operation, axes) if rule and axes and not inputs[1:] else None
    return Shape() if found is None else Shape(tuple(found), is_whole=True)


def _batch_product(
    program: Program, known: Equations, operation: arrays.Operation, inputs: list[Shape]
) -> Shape:
    flags = [_flag(program, operation, f"transpose_{side}") for side in "ab"]
    if None in flags or 3 not in map(known.rank, inputs):
        return Shape()
    left, right = inputs
    rows, columns = 2 if flags[0] else 1, 1 if flags[1] else 2
    known.equate(known.axis(left, 0), known.axis(right, 0))
    known.equate(known.axis(left, 3 - rows), known.axis(right, 3 - columns))
    sizes = known.axis(left, 0), known.axis(left, rows), known.axis(right, columns)
    return Shape(sizes, is_whole=True)


def _flag(program: Program, operation: arrays.Operation, name: str) -> bool | None:
    given = operation.option(name)
    value = arrays.literal(program, given) if given else False
    return None if value is ... else bool(value)


def _positions(program: Program, arguments: list[tree.Argument], rank: int) -> list[int] | None:
    given = arrays.integers(program, arguments) or [None]
    valid = [each % rank for each in given if each is not None and -rank <= each < rank]
    return valid if len(valid) == len(given) else None


def _transposed(
    program: Program, operation: arrays.Operation, axes: list[Size]
) -> list[Size] | None:
    order = _positions(program, operation.options, len(axes))
    return [axes[each] for each in order] if order else None


def _swapped(program: Program, operation: arrays.Operation, axes: list[Size]) -> list[Size] | None:
    match _positions(program, operation.options, len(axes)):
        case [first, second]:
            return [axes[{first: second, second: first}.get(e, e)] for e in range(len(axes))]
    return None


def _expanded(program: Program, operation: arrays.Operation, axes: list[Size]) -> list[Size] | None:
    match _positions(program, operation.options, len(axes) + 1):
        case [position]:
            return [*axes[:position], ONE, *axes[position:]]
    return None


def _reduced(program: Program, operation: arrays.Operation, axes: list[Size]) -> list[Size] | None:
    given, keeps = operation.option("axis"), _flag(program, operation, "keepdims")
    gone = _positions(program, [given], len(axes)) if given else None
    if gone is None or keeps is None or operation.option("exclude"):
        return None
    left = [ONE if at in gone else size for at, size in enumerate(axes) if keeps or at not in gone]
    return left or None


_RULES: dict[str, Callable[[Program, arrays.Operation, list[Size]], list[Size] | None]] = {
    "transpose": _transposed,
    "swapaxes": _swapped,
    "expand_dims": _expanded,
}


def of_layers(
    program: Program, known: Equations, layers: list[Value], given: Shape, call: tree.Node
) -> Shape:
    """What holds for each of the blocks that the call may run."""
    shapes = [_of_layer(program, known, each, given, call) for each in layers]
    if all(each is shapes[0] for each in shapes):
        return shapes[0]
    columns = zip(*(each.leading for each in shapes), strict=False)
    if all(each.is_whole for each in shapes) and len({len(e.leading) for e in shapes}) == 1:
        return Shape(tuple(e[0] if len(set(e)) == 1 else Size.unknown() for e in columns), True)
    return Shape(tuple(each[0] for each in takewhile(lambda e: len(set(e)) == 1, columns)))


def _of_layer(
    program: Program, known: Equations, block: Value, given: Shape, call: tree.Node
) -> Shape:
    if not isinstance(block, Block) or not all(map(_keeps_rows, block.family())):
        return Shape()
    options, batch = block.origin.args, known.axis(given, 0)
    if block.name in SHAPE_KEEPING_LAYERS:
        return given
    if block.name == "Dense":
        units, axes = _width(program, block, "units", call), known.axes(given)
        flatten = options.get(3, "flatten")
        if _is(flatten, True):
            return Shape((batch, units), is_whole=True)
        return Shape((*axes[:-1], units), True) if axes and _is(flatten, False, False) else Shape()
    family = re.fullmatch(r"(Conv|Global\w+Pool)(\d)D", block.name)
    if not family or options.get(6 if family[1] == "Conv" else 0, "layout"):
        return Shape((batch,))
    known.set_rank(given, 2 + int(family[2]))
    space = (known.axes(given) or [])[2:]
    if family[1] != "Conv":
        return Shape((batch, known.axis(given, 1), *(ONE for _ in space)), is_whole=True)
    is_pointwise = _is(options.get(1, "kernel_size"), 1) and _is(options.get(2, "strides"), 1)
    if not (is_pointwise and _is(options.get(3, "padding"), 0)):
        space = [Size.unknown() for _ in space]
    return Shape((batch, _width(program, block, "channels", call), *space), is_whole=True)


def _is(option: Value | None, wanted: object, is_default: bool = True) -> bool:
    if option is None:
        return is_default
    return isinstance(option, Const) and not option.is_default and option.value == wanted


def _keeps_rows(block: Block) -> bool:
    layer = None if block.cls or block.part_of else knowledge.layer(block.api, None)
    holds_layers = all(isinstance(e, Block) for value in block.added for e in value.options())
    return layer is not None and layer.row_wise and "Lambda" not in block.name and holds_layers


def _width(program: Program, layer: Block, name: str, call: tree.Node) -> Size:
    given = syntax.argument(layer.origin.node, 0, name)
    return (fixed_size(program, given.value, call) if given else None) or Size.unknown()
