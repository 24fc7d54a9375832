"""Which values a fix may rely on, and which a user can set otherwise in the next run."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, order
from mxlint.analysis.flow.assignments import assignments_to
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.flow.writes import is_write, writes_to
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


def same_value_at(program: Program, expression: tree.Node, place: tree.Node) -> tree.Node | None:
    """A variable such as `args.rate` that has this expression's value also at an earlier place."""
    origins = origins_of(program, expression)
    candidates = [expression, *origins] if len(origins) == 1 else [expression]
    return next((each for each in candidates if _is_settled_at(program, each, place)), None)


def _is_settled_at(program: Program, read: tree.Node, place: tree.Node) -> bool:
    variable = bindings.variable_of(read)
    if variable is None or not is_visible_at(variable.binding, place):
        return False
    parts = [each for each in syntax.walk([read]) if isinstance(each, tree.Name | tree.Attribute)]
    targets = [target for each in parts for target in assignments_to(program, each)]
    if not all(_comes_before(program, each, place) for each in targets):
        return False
    owners = variable.binding.definitions if variable.attributes else []
    changes = (use.site for each in owners for use in _hidden_changes(program, each))
    return not any(order.may_run_after(program, e, program.events_at(place)) for e in changes)


def _hidden_changes(program: Program, owner: tree.Node) -> Iterator[Use]:
    """The uses that may set the object's attributes without naming them."""
    for use in uses_of(program, owner):
        if use.name in ("builtins.vars", "__dict__"):
            yield from (e for e in uses_of(program, use.site) if is_write(program, e) is not False)
        elif use.kind in ("unknown", "method", "argument"):
            yield use


def _comes_before(program: Program, target: tree.Node, place: tree.Node) -> bool:
    """Whether the assignment has run whenever the place does, and never runs after it."""
    if isinstance(target, tree.Parameter | tree.Alias):
        return True
    outer = bindings.parent_of(syntax.statement_of(target))
    is_unconditional = outer is None or syntax.contains(outer, place)
    if bindings.function_of(target) is bindings.function_of(place):
        return is_unconditional and target.end <= place.start
    is_later = order.may_run_after(program, target, program.events_at(place))
    return is_unconditional and not is_later


def is_visible_at(binding: bindings.Binding, place: tree.Node) -> bool:
    """Whether the variable's name means that variable in the code at this place."""
    index = bindings.index_of(place.module)
    return index.look_up(binding.name, index.scope_inside(bindings.function_of(place))) is binding
