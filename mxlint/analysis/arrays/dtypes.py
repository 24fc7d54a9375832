"""What the code shows about an array's dtype, for any values of the program's options."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.arrays.reads import is_numpy_style
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Api, Array, Block, Value, constant, is_default
from mxlint.knowledge import shapes
from mxlint.knowledge.arrays import FILLS_FLOAT32, GIVES_INTEGERS, GIVES_NP_INTEGERS
from mxlint.source import tree

_DEEPEST_SEARCH = 8


def dtype_named(value: Value | None) -> str | None:
    """The usual name of the dtype that an argument stands for: "float64" for `np.double`."""
    name = value.name.rpartition(".")[2] if isinstance(value, Api) else constant(value)
    return shapes.DTYPES.get(name) if isinstance(name, str) else None


def is_new_float32(program: Program, array: tree.Node) -> bool:
    """Whether the array was made by `zeros` or the like, with the default dtype."""
    makers = [operation_at(program, origin) for origin in origins_of(program, array)]
    return bool(makers) and all(
        maker
        and maker.event.name in FILLS_FLOAT32
        and not (maker.option("dtype") or maker.event.args.is_open)
        for maker in makers
    )


def is_floating(program: Program, array: tree.Node, depth: int = 0) -> bool:
    """Whether an MXNet array holds floating-point numbers, of any width."""
    origins = origins_of(program, array) if depth < _DEEPEST_SEARCH else []
    return bool(origins) and all(_makes_floats(program, each, depth + 1) for each in origins)


def _makes_floats(program: Program, node: tree.Node, depth: int) -> bool:
    is_numpy = any(is_numpy_style(program, each) for each in program.values_of(node))
    match node:
        case tree.Subscript(value=owner) | tree.Attribute(value=owner, attr="T"):
            return is_floating(program, owner, depth)
        case tree.Compare() if is_numpy:
            return False
        case tree.BinOp() | tree.UnaryOp() | tree.Compare():
            return any(is_floating(program, each, depth) for each in node.children())
        case tree.Name() if isinstance(loop := syntax.statement_of(node), tree.For):
            return loop.target is node and is_floating(program, loop.iter, depth)
    if nets := [event.receiver for event in program.events_at(node) if event.kind == "run"]:
        return all(_returns_floats(program, net, node, depth) for net in nets)
    operation = operation_at(program, node)
    if operation is None or not isinstance(operation.event.result, Array):
        return False
    event, name = operation.event, operation.name
    if dtype := operation.option("dtype", 0 if name == "astype" else None):
        values = program.values_of(dtype.value)
        is_fixed = bool(values) and not any(map(is_default, values))
        return is_fixed and all((dtype_named(each) or "").startswith("float") for each in values)
    if event.args.is_open or name in (GIVES_NP_INTEGERS if is_numpy else GIVES_INTEGERS):
        return False
    if event.kind == "call" and not event.args.has_arrays:
        creates_array = name in ("array", "arange") or shapes.shape_position(event.name) is not None
        return creates_array and not is_numpy
    return operation.operand is not None and is_floating(program, operation.operand, depth)


def _returns_floats(program: Program, net: Value, run: tree.Node, depth: int) -> bool:
    """A library's layer returns floats. For a project's block, look at what `forward` returns."""
    bodies = [call.function.node.body for call in program.calls_at(run)]
    code = [statement for body in bodies if isinstance(body, list) for statement in body]
    results = [each.value for each in syntax.returns_in(code)]
    return isinstance(net, Block) and all(e and is_floating(program, e, depth) for e in results)
