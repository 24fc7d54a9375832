"""What may go wrong when a value is computed once and kept."""

from __future__ import annotations

from collections.abc import Container, Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.bindings import (
    Variable,
    enclosing,
    function_of,
    is_target,
    parent_of,
    variable_of,
)
from mxlint.analysis.flow.effects import impurity
from mxlint.analysis.flow.reach import code_run_by, is_opaque
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loops.variation import changes_after
from mxlint.analysis.program import Program
from mxlint.source import tree


def cache_hazards(
    program: Program, code: list[tree.Node], first: list[Event], keys: Container[tree.Node] = ()
) -> Iterator[Hazard]:
    """Why code may do more than compute from its function's variables and from the `keys`.

    The findings rest on what one run saw in one loop. A cache lives as long as the program.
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
        is_own = any(syntax.contains(p, e) for p in code for e in variable.binding.definitions)
        is_local = variable.binding.scope.runs_in.node is function_of(node) is not None
        if not (is_key or is_own or (is_local and not is_self(variable))):
            is_method = isinstance(node, tree.Attribute) and isinstance(parent_of(node), tree.Call)
            read = node.value if is_method and isinstance(node, tree.Attribute) else node
            is_instance = is_self(variable) and isinstance(read, tree.Name)
            yield from () if is_instance else changes_after(program, read, first)


def _stores_outside(node: tree.Node) -> bool:
    is_declaration = isinstance(node, tree.Simple) and node.kind in ("global", "nonlocal")
    return is_declaration or (isinstance(node, tree.Attribute) and is_target(node))


def is_self(variable: Variable) -> bool:
    """Whether it starts at a method's first parameter."""
    method = variable.binding.scope.node
    if not isinstance(method, tree.FunctionDef) or method.decorators:
        return False
    is_method = isinstance(parent_of(method), tree.ClassDef)
    return is_method and variable.binding.definitions == method.params[:1]
