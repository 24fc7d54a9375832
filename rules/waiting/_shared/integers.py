"""Whether the code shows that a Python number is whole."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, constant
from mxlint.knowledge.python import RANGES
from mxlint.source import tree


def is_integer(program: Program, node: tree.Node, seen: tuple[tree.Node, ...] = ()) -> bool:
    """Whether this is a Python number without a fraction: a constant, a size or a counter."""
    match node:
        case tree.Constant(value=int() | float() as number):
            return number % 1 == 0
        case tree.BinOp(op="+" | "-" | "*" | "//" | "%"):
            return all(is_integer(program, each, seen) for each in node.children())
        case tree.Call(func=func) if bindings.is_builtin(func, "len", "int"):
            return True
        case (
            tree.Subscript(value=tree.Attribute(attr="shape", value=array))
            | tree.Attribute(attr="size", value=array)
        ):
            is_sliced = isinstance(getattr(node, "index", None), tree.Slice)
            return program.gives_only(array, lambda e: isinstance(e, Array)) and not is_sliced
        case tree.Name():
            definitions = [each for each in paths.definitions_reaching(node) if each not in seen]
            are_integers = (_gives_integer(program, e, (*seen, *definitions)) for e in definitions)
            if bindings.binding_of(node) and all(are_integers):
                return True
    return program.gives_only(node, lambda value: type(constant(value)) is int)


def _gives_integer(program: Program, definition: tree.Node, seen: tuple[tree.Node, ...]) -> bool:
    if value := bindings.assigned_value(definition):
        return is_integer(program, value, seen)
    match syntax.statement_of(definition):
        case tree.AugAssign(op="+" | "-" | "*", target=target, value=value) if target is definition:
            return is_integer(program, value, seen) and is_integer(program, target, seen)
        case tree.For(target=tree.Collection(items=[first, _]), iter=tree.Call(func=func)):
            return first is definition and bindings.is_builtin(func, "enumerate")
        case tree.For(target=target, iter=tree.Call(func=func)):
            return target is definition and bindings.is_builtin(func, *RANGES)
    return False
