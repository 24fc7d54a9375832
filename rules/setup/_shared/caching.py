"""What may go wrong when a value is computed once and kept."""

from __future__ import annotations

from collections.abc import Container, Iterator

from mxlint.analysis.events import Event
from mxlint.analysis.flow.bindings import (
    enclosing,
    function_of,
    is_target,
    parent_of,
    starts_at_self,
    variable_of,
)
from mxlint.analysis.flow.effects import impurity
from mxlint.analysis.flow.reach import code_run_by, is_opaque
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loops.variation import changes_after
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import is_within
from mxlint.source import tree


def cache_hazards(
    program: Program, code: list[tree.Node], first: list[Event], keys: Container[tree.Node] = ()
) -> Iterator[Hazard]:
    """The code's side effects, and the outside values that it reads and that may change.

    Local variables and the cache's `keys` do not count. `first` holds the events at which the
    cache is filled: any later change, anywhere in the program, would be missed.
    """
    for node in code_run_by(program, code):
        if isinstance(node, tree.Call) and not program.calls_at(node):
            yield from impurity(program, node)
        elif is_opaque(program, node) or _stores_outside(node):
            yield hazard(node, "unseen", "has no side effect")
        variable = variable_of(node)
        if variable is None or isinstance(parent_of(node), tree.Attribute) or is_target(node):
            continue
        is_key = any(each in keys for each in (node, *enclosing(node)))
        is_own = any(is_within(code, definition) for definition in variable.binding.definitions)
        is_local = variable.binding.scope.runs_in.node is function_of(node) is not None
        if is_key or is_own or (is_local and not starts_at_self(node)):
            continue
        is_called = isinstance(parent_of(node), tree.Call)
        read = node.value if is_called and isinstance(node, tree.Attribute) else node
        if not (isinstance(read, tree.Name) and starts_at_self(read)):
            yield from changes_after(program, read, first)


def _stores_outside(node: tree.Node) -> bool:
    is_declaration = isinstance(node, tree.Simple) and node.kind in ("global", "nonlocal")
    return is_declaration or (isinstance(node, tree.Attribute) and is_target(node))
