"""The shape, dtype and device of an MXNet or NumPy array, where the code shows them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import EllipsisType
from typing import NamedTuple, TypeAlias, TypeVar

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Api, Array, Const, Items, Object, Value, constant
from mxlint.knowledge import shapes
from mxlint.source import tree

Shape: TypeAlias = tuple[int | EllipsisType | None, ...]
"""None is an axis of unknown length. A final `...` is any number of further axes."""
ANY_SHAPE: Shape = (...,)
_T = TypeVar("_T")


class Operation(NamedTuple):
    """A library's call on an array, whether it is written `x.op(a)` or `nd.op(x, a)`."""

    call: tree.Call
    event: Event
    operand: tree.Node | None
    row: knowledge.Row | None

    @property
    def name(self) -> str:
        return self.event.short_name

    @property
    def options(self) -> list[tree.Argument]:
        """The arguments other than the operand."""
        return [each for each in self.call.args if each.value is not self.operand]

    def option(self, name: str, position: int | None = None) -> tree.Argument | None:
        """The position is counted after the operand. The model's own is used if it has one."""
        offset = 1 if self.event.kind == "call" else 0
        if self.row and name in self.row.parameters:
            return syntax.argument(self.call, self.row.parameters.index(name), name)
        return syntax.argument(self.call, None if position is None else position + offset, name)


def operation_at(program: Program, node: tree.Node) -> Operation | None:
    events = [e for e in program.events_at(node) if e.kind in ("call", "method", "sync")]
    if not isinstance(node, tree.Call) or not events or program.calls_at(node):
        return None
    event = events[0]
    if event.kind == "call":
        operand = node.args[0].value if node.args and not node.args[0].star else None
    else:
        operand = node.func.value if isinstance(node.func, tree.Attribute) else None
    rows = rows_for(event)
    if isinstance(event.receiver, Array) and event.receiver.style == "np":
        rows.reverse()
    return Operation(node, event, operand, rows[0] if rows else None) if event.name else None


def literal(program: Program, node: tree.Node | None) -> object:
    """The one constant that an expression or an argument gives; `...` if there is none."""
    node = node.value if isinstance(node, tree.Argument) else node
    return _agreed((constant(each) for each in program.values_of(node)) if node else (), ...)


def integers(program: Program, arguments: list[tree.Argument]) -> list[int | None] | None:
    """A shape or a list of axes, given as one tuple or as several arguments."""
    if len(arguments) != 1 or arguments[0].star:
        numbers = [literal(program, each) for each in arguments]
        is_plain = bool(arguments) and not any(each.star for each in arguments)
        return [each if type(each) is int else None for each in numbers] if is_plain else None
    seen = [_integers_in(each) for each in program.values_of(arguments[0].value)]
    known = [each for each in seen if each is not None]
    if not seen or known != seen or len({len(each) for each in known}) > 1:
        return None
    return [_agreed(column, None) for column in zip(*known, strict=True)]


def _integers_in(value: Value) -> list[int | None] | None:
    is_listed = isinstance(value, Items) and value.is_exact
    items = value.items if is_listed and isinstance(value, Items) else value.each(Const)
    found = [size if type(size := constant(each)) is int else None for each in items]
    return found if is_listed or isinstance(value, Const) else None


def _agreed(answers: Iterable[_T], otherwise: _T) -> _T:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else otherwise


def rank_of(program: Program, expression: tree.Node) -> int | None:
    shape = shape_of(program, expression)
    return None if ... in shape else len(shape)


def shape_of(program: Program, expression: tree.Node) -> Shape:
    """As NumPy counts: an element has no axes, although `mx.nd` gives it one of length 1."""
    known = _known_shapes(program)
    if expression not in known:
        known[expression] = ANY_SHAPE
        found = [_shape(program, each) for each in origins_of(program, expression)]
        first = _agreed((each[:1] for each in found), ANY_SHAPE)
        known[expression] = _agreed(found, first if first == ANY_SHAPE else (*first, ...))
    return known[expression]


@once_per_program
def _known_shapes(program: Program) -> dict[tree.Node, Shape]:
    return {}


def _shape(program: Program, node: tree.Node) -> Shape:
    match node, bindings.parent_of(node):
        case tree.Name(), (tree.For() | tree.Generator()) as loop if loop.target is node:
            return _rest(shape_of(program, loop.iter))
        case tree.Constant(value=int() | float()), _:
            return ()
        case tree.Collection(items=[first, *_] as items), _ if not bindings.is_target(node):
            may_grow = not all(getattr(e, "is_exact", False) for e in program.values_of(node))
            return ANY_SHAPE if may_grow else (len(items), *shape_of(program, first))
        case tree.Subscript(), _:
            is_list = any(isinstance(each, Items) for each in program.values_of(node.value))
            is_row = not isinstance(node.index, tree.Slice)
            return ANY_SHAPE if is_list and is_row else _indexed(program, node)
        case tree.Attribute(attr="T"), _:
            shape = shape_of(program, node.value)
            return ANY_SHAPE if ... in shape else shape[::-1]
        case tree.BinOp(op="+" | "-" | "*" | "/" | "**"), _:
            return _broadcast(program, node.left, node.right)
        case tree.UnaryOp(op="-"), _:
            return shape_of(program, node.operand)
    operation = operation_at(program, node)
    return _result(program, operation) if operation else ANY_SHAPE


def _rest(shape: Shape) -> Shape:
    return shape if shape == ANY_SHAPE else shape[1:]


def _broadcast(program: Program, left: tree.Node, right: tree.Node) -> Shape:
    first, second = shape_of(program, left), shape_of(program, right)
    if any(isinstance(each, Items) for side in (left, right) for each in program.values_of(side)):
        return ANY_SHAPE
    if not first or not second:
        return first or second
    if ... in first or ... in second or len(first) == len(second):
        return first if first == second else ANY_SHAPE
    longer, shorter = sorted((first, second), key=len, reverse=True)
    extra = len(longer) - len(shorter)
    paired = zip(longer[extra:], shorter, strict=True)
    return (*longer[:extra], *(other if size == 1 else size for size, other in paired))


def indices_of(node: tree.Subscript) -> list[tree.Node]:
    index = node.index
    return index.items if isinstance(index, tree.Collection) and index.kind == "tuple" else [index]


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


def _indexed(program: Program, node: tree.Subscript) -> Shape:
    rest = shape_of(program, node.value)
    taken: Shape = ()
    for index in indices_of(node):
        if is_new_axis(program, index):
            taken += (1,)
            continue
        if isinstance(index, tree.Slice):
            length = rest[0] if is_whole(index) and rest and rest[0] is not ... else None
            taken += (1 if sole_position(index) else length,)
        elif is_whole(index) and index is indices_of(node)[-1]:
            break
        elif not _is_integer(program, index):
            return (*taken, ...)
        rest = _rest(rest)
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
    """The expression, if it is a call of `range` or of one of its kind."""
    operation = operation_at(program, iterable)
    is_range = operation and operation.name in ("range", "xrange", "trange")
    return operation.call if operation and is_range else None


def _result(program: Program, operation: Operation) -> Shape:
    row, call = operation.row, operation.call
    if rule := _SHAPE_RULES.get(operation.name):
        return rule(program, operation)
    if operation.event.kind == "call" and (position := shapes.shape_position(operation.event.name)):
        given = syntax.argument(call, position[0], "shape", "size")
        given_all = call.args if position[1] else [given] if given else []
        return _as_shape(integers(program, given_all))
    if operation.operand is None:
        return ANY_SHAPE
    if keeps_shape(operation):
        return shape_of(program, operation.operand)
    if row and row.row_wise == "always" and row.rank == "2":
        first = shape_of(program, operation.operand)[:1]
        return (1 if first == (1,) else None, None)
    if row and row.rank == "reduces" and row.row_wise == "axis":
        shape, axis = shape_of(program, operation.operand), operation.option("axis")
        number = literal(program, axis)
        if operation.option("keepdims") or operation.option("exclude"):
            return ANY_SHAPE
        if axis is None:
            return ()
        if type(number) is int and ... not in shape and -len(shape) <= number < len(shape):
            return tuple(size for at, size in enumerate(shape) if at != number % len(shape))
    return ANY_SHAPE


def keeps_shape(operation: Operation) -> bool:
    return bool(operation.row and operation.row.keeps_shape) or operation.name in shapes.KEEP_SHAPE


def _as_shape(sizes: list[int | None] | None) -> Shape:
    # MXNet's codes below -1 stand for any number of axes.
    if sizes is None or any(size is not None and size < -1 for size in sizes):
        return ANY_SHAPE
    return tuple(size if size and size > 0 else None for size in sizes)


def _reshaped(program: Program, operation: Operation) -> Shape:
    return _as_shape(integers(program, operation.options))


def _expanded(program: Program, operation: Operation) -> Shape:
    shape = shape_of(program, operation.operand) if operation.operand else ANY_SHAPE
    axis = literal(program, operation.option("axis", 0))
    if axis == -1:
        return shape if ... in shape else (*shape, 1)
    if type(axis) is not int or axis < 0 or ... in shape[:axis]:
        return ANY_SHAPE
    return (*shape[:axis], 1, *shape[axis:])


def _transposed(program: Program, operation: Operation) -> Shape:
    shape = shape_of(program, operation.operand) if operation.operand else ANY_SHAPE
    known = [size for size in shape if size is not ...]
    axes = integers(program, operation.options)
    if axes is None:
        return ANY_SHAPE
    return tuple(known[at] if at is not None and 0 <= at < len(known) else None for at in axes)


_SHAPE_RULES: dict[str, Callable[[Program, Operation], Shape]] = {
    "reshape": _reshaped,
    "expand_dims": _expanded,
    "transpose": _transposed,
}


def dtype_named(value: Value | None) -> str | None:
    """The usual name of the dtype that an argument stands for: "float64" for `np.double`."""
    name = value.name.rpartition(".")[2] if isinstance(value, Api) else constant(value)
    return shapes.DTYPES.get(name) if isinstance(name, str) else None


def dtype_of(program: Program, expression: tree.Node, depth: int = 0) -> str | None:
    origins = origins_of(program, expression) if depth < 8 else ()
    return _agreed((_dtype(program, each, depth + 1) for each in origins), None)


def _dtype(program: Program, node: tree.Node, depth: int) -> str | None:
    if isinstance(node, tree.Subscript):
        return dtype_of(program, node.value, depth)
    operation = operation_at(program, node)
    if operation is None:
        return None
    event, name = operation.event, operation.name
    given = operation.option("dtype", 0 if name == "astype" else None)
    if given:
        return _agreed(map(dtype_named, program.values_of(given.value)), None)
    if event.name.startswith("mxnet.nd.") and not event.args.is_open:
        has_arrays = any(isinstance(e, Array) for v in event.args.all() for e in v.contents())
        is_new = name == "array" or shapes.shape_position(event.name)
        if is_new and not has_arrays:
            return "float32"
    is_same = (
        name in _SHAPE_RULES or name in knowledge.MOVES or name in ("asnumpy", "copy", "detach")
    )
    return dtype_of(program, operation.operand, depth) if is_same and operation.operand else None


def device_of(program: Program, expression: tree.Node) -> str | None:
    """The function that names an MXNet array's device, such as "mxnet.gpu"."""
    places = [getattr(each, "device", None) for each in program.values_of(expression)]
    options = [each for place in places for each in (place.options() if place else [None])]
    names = (e.api if isinstance(e, Object) and e.kind == "device" else None for e in options)
    return _agreed(names, None)
