"""Which values a fix may rely on, and which a user can set otherwise in the next run."""

from __future__ import annotations

from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.writes import writes_to
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Const, Table
from mxlint.source import tree


def is_certain(program: Program, expression: tree.Node) -> bool:
    """Whether only literals can reach the expression, perhaps through a constant table."""
    return all(_is_literal(program, each) for each in origins_of(program, expression))


def _is_literal(program: Program, node: tree.Node) -> bool:
    if isinstance(node, tree.UnaryOp):
        return is_certain(program, node.operand)
    if not isinstance(node, tree.Subscript):
        return isinstance(node, tree.Constant)
    values, tables = program.values_of(node), program.values_of(node.value)
    return (
        bool(values)
        and all(isinstance(each, Const) and not each.is_default for each in values)
        and all(isinstance(each, Table) for each in tables)
        and not writes_to(program, node.value)
    )


def choosing_option(program: Program, parameters: tree.Node) -> tree.Node | None:
    """An option that helps to pick these out of a net, as in `net[args.first :]`."""
    pending = [parameters]
    for node in pending:
        if any(getattr(each, "is_default", False) for each in program.values_of(node)):
            return node
        made = (each.result for each in program.events_at(node) if each.kind in ("call", "new"))
        if not any(isinstance(each, Block) for each in made):
            inner = (*node.children(), *origins_of(program, node))
            pending += [each for each in dict.fromkeys(inner) if each not in pending]
    return None


def is_visible_at(binding: bindings.Binding, place: tree.Node) -> bool:
    """Whether the variable's name means that variable in the code at this place."""
    index = bindings.index_of(place.module)
    return index.look_up(binding.name, index.scope_inside(bindings.function_of(place))) is binding
