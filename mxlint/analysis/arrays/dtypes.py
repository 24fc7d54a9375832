"""What the code shows about an array's dtype, whatever the options are."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.arrays.reads import is_numpy_style
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Api, Array, Block, Value, constant
from mxlint.knowledge import shapes
from mxlint.knowledge.arrays import FILLS_FLOAT32, GIVES_INTEGERS, GIVES_NP_INTEGERS
from mxlint.source import tree


def dtype_named(value: Value | None) -> str | None:
    """The usual name of the dtype that an argument stands for: "float64" for `np.double`."""
    name = value.name.rpartition(".")[2] if isinstance(value, Api) else constant(value)
    return shapes.DTYPES.get(name) if isinstance(name, str) else None


_DEEPEST_SEARCH = 8


def is_new_float32(program: Program, array: tree.Node) -> bool:
    """Whether it was made by `zeros` or the like, with the default dtype."""
    makers = [operation_at(program, each) for each in origins_of(program, array)]
    return bool(makers) and all(
        each
        and each.event.name in FILLS_FLOAT32
        and not (each.option("dtype") or each.event.args.is_open)
        for each in makers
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
    if runs := [each.receiver for each in program.events_at(node) if each.kind == "run"]:
        return all(_computes_floats(program, each, node, depth) for each in runs)
    operation = operation_at(program, node)
    if operation is None or not isinstance(operation.event.result, Array):
        return False
    event, name = operation.event, operation.name
    if given := operation.option("dtype", 0 if name == "astype" else None):
        values = program.values_of(given.value)
        is_fixed = bool(values) and not any(getattr(each, "is_default", False) for each in values)
        return is_fixed and all((dtype_named(each) or "").startswith("float") for each in values)
    if event.args.is_open or name in (GIVES_NP_INTEGERS if is_numpy else GIVES_INTEGERS):
        return False
    if event.kind == "call" and not any(e.each(Array) for e in event.args.all()):
        is_made = name == "array" or shapes.shape_position(event.name) is not None
        return not is_numpy and (is_made or name == "arange")
    return operation.operand is not None and is_floating(program, operation.operand, depth)


def _computes_floats(program: Program, net: object, run: tree.Node, depth: int) -> bool:
    """A library's layers do. For a class of the project, its forward method tells."""
    if not isinstance(net, Block):
        return False
    bodies = (each.function.node.body for each in program.calls_at(run))
    statements = (e for body in bodies if isinstance(body, list) for e in syntax.statements(body))
    results = [each.value for each in statements if isinstance(each, tree.Return)]
    return all(each and is_floating(program, each, depth) for each in results)
