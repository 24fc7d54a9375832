"""Small questions about syntax nodes."""

from __future__ import annotations

from collections.abc import Iterable

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings
from mxlint.source import tree


def names_in(*nodes: tree.Node) -> list[tree.Name]:
    return [node for node in syntax.walk(nodes) if isinstance(node, tree.Name)]


def is_within(code: Iterable[tree.Node], node: tree.Node) -> bool:
    return any(syntax.contains(part, node) for part in code)


def call_taking(node: tree.Node) -> tree.Call | None:
    """The call that has this expression as an argument."""
    parent = bindings.parent_of(node)
    call = bindings.parent_of(parent) if isinstance(parent, tree.Argument) else None
    return call if isinstance(call, tree.Call) else None


def is_passed_to(node: tree.Node, *builtins: str) -> bool:
    call = call_taking(node)
    return call is not None and bindings.is_builtin(call.func, *builtins)
