"""All the code that runs when some code does, and the parts of it that cannot be judged."""

from __future__ import annotations

from collections.abc import Iterable

from mxlint.analysis import syntax
from mxlint.analysis.decorators import unknown_decorators
from mxlint.analysis.flow.aliases import rows_of
from mxlint.analysis.flow.bindings import FunctionNode
from mxlint.analysis.flow.effects import passes_code
from mxlint.analysis.program import Program
from mxlint.source import tree


def code_run_by(program: Program, nodes: Iterable[tree.Node]) -> list[tree.Node]:
    """Every node in this code, and in the project's functions that it calls at any depth."""
    found, entered = list(syntax.walk(nodes)), set[FunctionNode]()
    for node in found:
        for call in program.calls_at(node):
            function = call.function.node
            if function not in entered and not call.is_made_up:
                entered.add(function)
                body = function.body
                found += syntax.walk(body if isinstance(body, list) else [body])
    return list(dict.fromkeys(found))


def is_opaque(program: Program, node: tree.Node) -> bool:
    """Whether this node may run code that is neither in the project nor in `knowledge/`."""
    if isinstance(node, tree.Yield | tree.Await):
        return True
    if followed := program.calls_at(node):
        is_wrapped = any(unknown_decorators(each.function.node) for each in followed)
        return is_wrapped or any(each.kind == "run" for each in program.events_at(node))
    if not isinstance(node, tree.Call):
        return False
    rows = rows_of(program, node)
    return not rows or (any(row.calls_argument for row in rows) and passes_code(program, node))
