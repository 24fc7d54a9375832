"""The shape that an operator or a layer gives, in terms of the shapes that it takes."""

from __future__ import annotations

import re
from itertools import takewhile

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays.axes import axes_after, broadcast_axes
from mxlint.analysis.arrays.operations import Operation, flag
from mxlint.analysis.nets.structure import has_unknown_children
from mxlint.analysis.program import Program
from mxlint.analysis.tracing.sizes.algebra import ONE, Equations, Shape, Size
from mxlint.analysis.tracing.sizes.fixed import fixed_size
from mxlint.analysis.values import Block, Const, Value
from mxlint.knowledge.shapes import SHAPE_KEEPING_LAYERS
from mxlint.source import tree


def broadcast(known: Equations, left: Shape, right: Shape) -> Shape:
    first, second = known.axes(left), known.axes(right)
    if first is None or second is None:
        return left if left is right else Shape()
    return Shape(tuple(broadcast_axes(first, second, ONE, Size.unknown)), is_whole=True)


def of_operation(
    program: Program, known: Equations, operation: Operation, inputs: list[Shape]
) -> Shape:
    """The shape of the operation's result. `inputs` are the shapes of its positional arrays."""
    if operation.event.args.is_open or not inputs:
        return Shape()
    if operation.name == "batch_dot" and len(inputs) == 2:
        return _batch_product(program, known, operation, inputs)
    if operation.row and operation.row.keeps_shape and not inputs[2:]:
        return broadcast(known, inputs[0], inputs[-1])
    axes = known.axes(inputs[0]) if len(inputs) == 1 else None
    result = axes_after(program, operation, axes, ONE) if axes else None
    return Shape(tuple(result), is_whole=True) if result else Shape()


def _batch_product(
    program: Program, known: Equations, operation: Operation, inputs: list[Shape]
) -> Shape:
    """The shape of `batch_dot`: (b, n, k) and (b, k, m) give (b, n, m), unless transposed."""
    flags = [flag(program, operation, f"transpose_{side}") for side in "ab"]
    if None in flags or 3 not in map(known.rank, inputs):
        return Shape()
    left, right = inputs
    rows, columns = 2 if flags[0] else 1, 1 if flags[1] else 2  # axes; k is the other of 1 and 2
    known.equate(known.axis(left, 0), known.axis(right, 0))
    known.equate(known.axis(left, 3 - rows), known.axis(right, 3 - columns))
    sizes = known.axis(left, 0), known.axis(left, rows), known.axis(right, columns)
    return Shape(sizes, is_whole=True)


def of_layers(
    program: Program, known: Equations, layers: list[Value], given: Shape, call: tree.Node
) -> Shape:
    """What is true of the output's shape, whichever of these layers the call runs."""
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
    """The shape of a library layer's output for an input of shape `given`; `Shape()` if unknown."""
    if not isinstance(block, Block) or not all(map(_keeps_rows, block.family())):
        return Shape()
    options, batch = block.origin.args, known.axis(given, 0)
    if block.name in SHAPE_KEEPING_LAYERS:
        return given
    if block.name == "Dense":
        units, axes = _width(program, block, "units", call), known.axes(given)
        flatten = options.get(3, "flatten")
        if _is_set_to(flatten, True):
            return Shape((batch, units), is_whole=True)
        keeps_axes = _is_set_to(flatten, False, if_absent=False)
        return Shape((*axes[:-1], units), is_whole=True) if axes and keeps_axes else Shape()
    family = re.fullmatch(r"(Conv|Global\w+Pool)(\d)D", block.name)
    if not family or options.get(6 if family[1] == "Conv" else 0, "layout"):
        return Shape((batch,))
    known.set_rank(given, 2 + int(family[2]))
    space = (known.axes(given) or [])[2:]
    if family[1] != "Conv":
        return Shape((batch, known.axis(given, 1), *(ONE for _ in space)), is_whole=True)
    kernel, strides = options.get(1, "kernel_size"), options.get(2, "strides")
    is_pointwise = _is_set_to(kernel, 1) and _is_set_to(strides, 1)
    if not (is_pointwise and _is_set_to(options.get(3, "padding"), 0)):
        space = [Size.unknown() for _ in space]
    return Shape((batch, _width(program, block, "channels", call), *space), is_whole=True)


def _is_set_to(option: Value | None, wanted: object, if_absent: bool = True) -> bool:
    if option is None:
        return if_absent
    return isinstance(option, Const) and not option.is_default and option.value == wanted


def _keeps_rows(block: Block) -> bool:
    """Whether this library layer gives one output row for each input row."""
    if block.cls or block.part_of or "Lambda" in block.name or has_unknown_children(block):
        return False
    layer = knowledge.layer(block.api, None)
    return layer is not None and layer.row_wise


def _width(program: Program, layer: Block, name: str, call: tree.Node) -> Size:
    given = syntax.argument(layer.origin.node, 0, name)
    return (fixed_size(program, given.value, call) if given else None) or Size.unknown()
