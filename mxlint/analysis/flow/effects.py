"""What evaluating some code does besides giving a value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mxlint.analysis import syntax
from mxlint.analysis.flow.aliases import rows_of
from mxlint.analysis.flow.writes import written_arguments
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import (
    Array,
    Const,
    Items,
    Unknown,
)
from mxlint.source import tree


def side_effects(program: Program, nodes: Iterable[tree.Node]) -> Iterator[Hazard]:
    """What evaluating these does besides computing a value and assigning their own targets."""
    for node in syntax.walk(nodes):
        if isinstance(node, tree.Call):
            yield from impurity(program, node)
        elif isinstance(node, tree.Yield | tree.Await):
            yield hazard(node, "silent", "lets other code run")
        elif program.calls_at(node):
            yield hazard(node, "unseen", "has no side effect")


def impurity(program: Program, call: tree.Call) -> Iterator[Hazard]:
    """A hazard if the call has a side effect. An "unseen" one states what a fix must assume."""
    rows = rows_of(program, call)
    if any(row.is_random for row in rows):
        yield hazard(call, "silent", "draws random numbers")
    elif any(row.effect or row.writes or written_arguments(call, row) for row in rows):
        yield hazard(call, "silent", "has a side effect, or reads state that changes")
    elif not rows or any(row.calls_argument and passes_code(program, call) for row in rows):
        yield hazard(call, "unseen", "has no side effect, and depends on its arguments alone")


def passes_code(program: Program, call: tree.Call) -> bool:
    """Whether an argument may be a function or an object, which the callee could then call."""
    given = (value for each in call.args for value in program.values_of(each.value))
    return any(not isinstance(each, Const | Array | Items | Unknown) for each in given)
