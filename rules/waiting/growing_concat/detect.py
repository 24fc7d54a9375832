"""Arrays that a loop makes longer by joining them with one more piece."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.bindings import variable_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, named
from mxlint.knowledge.arrays import JOINS
from mxlint.source import tree

_FEW_ITERATIONS = 16


class Growth(NamedTuple):
    """`target = concat(target, piece)` in a loop that does not read `target` otherwise."""

    event: Event
    call: tree.Call
    assignment: tree.Assign
    loop: tree.For | tree.While
    frame: Loop

    @property
    def target(self) -> tree.Node:
        return self.assignment.targets[0]

    @property
    def operands(self) -> list[tree.Node]:
        positional = [each.value for each in self.call.args if not each.keyword]
        if positional and isinstance(positional[0], tree.Collection):
            return positional[0].items
        return [] if any(each.star for each in self.call.args) else positional


def growing_arrays(program: Program) -> Iterator[Growth]:
    for event in program.find("call", *JOINS):
        loop = event.frame.loops[-1] if event.frame.loops else None
        if loop is None or loop.activation is not event.frame.activation:
            continue
        is_symbolic = event.receiver is named(knowledge.F) or any(
            each.style == "sym" for each in event.result.each(Array)
        )
        is_few = program.heat.kind(loop) in ("short", "device") or (
            loop.count is not None and loop.count <= _FEW_ITERATIONS
        )
        statement = syntax.statement_of(event.node)
        if is_symbolic or is_few or not isinstance(loop.node, tree.For | tree.While):
            continue
        if not isinstance(statement, tree.Assign) or not isinstance(event.node, tree.Call):
            continue
        value = statement.value
        choices = [value.body, value.orelse] if isinstance(value, tree.IfExp) else [value]
        growth = Growth(event, event.node, statement, loop.node, loop)
        if event.node in choices and _only_grows(growth):
            yield growth


def _only_grows(growth: Growth) -> bool:
    variable, loop = variable_of(growth.target), growth.loop
    if variable is None or variable not in map(variable_of, growth.operands):
        return False
    for mention in bindings.mentions_of(variable):
        is_in_join = mention is growth.target or mention in growth.operands
        is_harmless = is_in_join or is_none_test(bindings.parent_of(mention))
        if is_harmless or not syntax.contains(loop, mention):
            continue
        # The loop reads the array as it grows, or starts a new one in each iteration.
        if not bindings.is_target(mention) or syntax.statement_of(mention) in (loop, *loop.body):
            return False
    return True


def is_none_test(node: tree.Node | None) -> bool:
    match node:
        case tree.Compare(ops=["is" | "is not"], comparators=[tree.Constant(value=None)]):
            return True
    return False
