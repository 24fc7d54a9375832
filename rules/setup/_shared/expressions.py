"""Small questions about one expression."""

from __future__ import annotations

from collections.abc import Iterable

from mxlint.analysis import syntax
from mxlint.analysis.flow.bindings import parent_of, variable_of
from mxlint.source import tree


def lies_in(parts: Iterable[tree.Node], node: tree.Node) -> bool:
    return any(syntax.contains(part, node) for part in parts)


def starts_at_self(node: tree.Node) -> bool:
    """Whether the node is `self` or `self.a.b`, whatever the method calls its first parameter."""
    variable = variable_of(node)
    method = variable.binding.scope.node if variable else None
    if variable is None or not isinstance(method, tree.FunctionDef) or method.decorators:
        return False
    is_method = isinstance(parent_of(method), tree.ClassDef)
    return is_method and variable.binding.definitions == method.params[:1]
