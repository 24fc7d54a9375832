"""Which values a fix may rely on, and which a user can set otherwise in the next run."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.writes import writes_to
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Table, is_default, is_literal
from mxlint.source import tree


def is_certain(program: Program, expression: tree.Node) -> bool:
    """Whether the expression is always a literal, or a literal from an unchanged dictionary."""
    return all(_is_literal(program, each) for each in origins_of(program, expression))


def certain_value(program: Program, node: tree.Node | None) -> object:
    """The constant that an expression or an argument gives in every run; `...` if there is none.

    Unlike `literal`, this does not take an option's default for its value.
    """
    node = node.value if isinstance(node, tree.Argument) else node
    return literal(program, node) if node and is_certain(program, node) else ...


def _is_literal(program: Program, node: tree.Node) -> bool:
    if isinstance(node, tree.UnaryOp):
        return is_certain(program, node.operand)
    if not isinstance(node, tree.Subscript):
        return isinstance(node, tree.Constant)
    tables = program.values_of(node.value)
    is_table = all(isinstance(table, Table) for table in tables)
    return program.gives_only(node, is_literal) and is_table and not writes_to(program, node.value)


def choosing_option(program: Program, parameters: tree.Node) -> tree.Node | None:
    """The option, such as `args.first` in `net[args.first :]`, that picks these parameters."""
    pending = [parameters]
    for node in pending:
        if any(map(is_default, program.values_of(node))):
            return node
        results = (each.result for each in program.events_at(node) if each.kind in ("call", "new"))
        if not any(isinstance(each, Block) for each in results):
            inner = (*node.children(), *origins_of(program, node), *_iterated_by(node))
            pending += [each for each in dict.fromkeys(inner) if each not in pending]
    return None


def _iterated_by(name: tree.Node) -> list[tree.Node]:
    """The `layers` of `for name in layers`, given the name that the loop assigns."""
    if not bindings.is_target(name):
        return []
    loops = (
        each for each in bindings.enclosing(name) if isinstance(each, tree.For | tree.Generator)
    )
    return [loop.iter for loop in loops if syntax.contains(loop.target, name)]
