"""Helpers that need only the syntax tree, and not the abstract run."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from operator import attrgetter

from mxlint.source import tree
from mxlint.source.text import LITERAL

_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_COMPOUND = (tree.If, tree.For, tree.While, tree.With, tree.Try, tree.Match, tree.Clause)
_DEFINITIONS = (tree.FunctionDef, tree.ClassDef)
_START = attrgetter("start")


def is_async(loop: tree.For) -> bool:
    return loop.text.startswith("async")


def has_star(items: list[tree.Node]) -> bool:
    return any(isinstance(item, tree.Starred) for item in items)


def walk(nodes: Iterable[tree.Node]) -> Iterator[tree.Node]:
    """These nodes and all below them, in source order."""
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(list(node.children())[::-1])


def blocks(node: tree.Node) -> list[list[tree.Node]]:
    """The statement lists directly inside a compound statement or a definition."""
    if not isinstance(node, _COMPOUND + _DEFINITIONS):
        return []
    return [block for name in _BLOCKS if (block := getattr(node, name, None))]


def statements(body: list[tree.Node]) -> Iterator[tree.Node]:
    """All statements of one scope: those in branches and loops, not those in definitions."""
    pending = body[::-1]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, _COMPOUND):
            for block in reversed(blocks(node)):
                pending.extend(reversed(block))


def targets(statement: tree.Node) -> list[tree.Node]:
    """The names, attributes and items that a statement assigns."""
    match statement:
        case tree.Assign():
            found = list(statement.targets)
        case tree.AugAssign() | tree.For():
            found = [statement.target]
        case tree.With():
            found = [item.target for item in statement.items if item.target]
        case _:
            return []
    for target in found:
        if isinstance(target, tree.Collection | tree.Starred):
            found.extend(target.children())
    return [each for each in found if not isinstance(each, tree.Collection | tree.Starred)]


def targets_in(body: list[tree.Node]) -> list[tree.Node]:
    """All that these statements assign, also in their branches and loops."""
    return [target for statement in statements(body) for target in targets(statement)]


def returns_in(body: list[tree.Node]) -> list[tree.Return]:
    return [statement for statement in statements(body) if isinstance(statement, tree.Return)]


def assigned_names(body: list[tree.Node]) -> list[str]:
    return list(dict.fromkeys(each.id for each in targets_in(body) if isinstance(each, tree.Name)))


def contains(outer: tree.Node, inner: tree.Node) -> bool:
    return outer.module is inner.module and outer.start <= inner.start and inner.end <= outer.end


def is_same_code(first: tree.Node, second: tree.Node) -> bool:
    """Whether two trees are equal, whatever their spacing, quotes and comments."""
    fields: tuple[str, ...] = first.__match_args__[3:]  # all but `module`, `start` and `end`
    return type(first) is type(second) and all(
        _is_same_field(getattr(first, name), getattr(second, name)) for name in fields
    )


def _is_same_field(first: object, second: object) -> bool:
    if isinstance(first, tree.Node) and isinstance(second, tree.Node):
        return is_same_code(first, second)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_same_field, first, second))
    return type(first) is type(second) and first == second


def position_in(block: list[tree.Node], node: tree.Node) -> int:
    """The index of the block's last statement that starts at or before the node; else -1."""
    return bisect_right(block, node.start, key=_START) - 1


def _candidate(block: list[tree.Node], node: tree.Node) -> list[tree.Node]:
    """The only statement of the block that may hold the node, in a list; else an empty list."""
    position = position_in(block, node)
    return [block[position]] if position >= 0 else []


def is_in(block: list[tree.Node], node: tree.Node) -> bool:
    """`node in block`, without going through a long block."""
    return node in _candidate(block, node)


def ancestors(node: tree.Node) -> list[tree.Node]:
    """The nodes around this one, innermost first. They are found by offset, so any span works."""
    candidates: Iterable[tree.Node] = _candidate(node.module.body, node)
    found = []
    while outer := next((each for each in candidates if contains(each, node)), None):
        if outer is node:
            break
        found.append(outer)
        inner = [each for block in blocks(outer) for each in _candidate(block, node)]
        candidates = chain(inner, outer.children())
    return found[::-1]


def placements(node: tree.Node) -> list[tuple[tree.Node, list[tree.Node]]]:
    """(statement, its block) for each statement that is or holds the node, innermost first."""
    nested = [node, *ancestors(node)]
    found = [
        (inner, block)
        for inner, outer in pairwise(nested)
        for block in blocks(outer)
        if is_in(block, inner) and not isinstance(inner, tree.Clause)
    ]
    return [*found, (nested[-1], node.module.body)]


def statement_of(node: tree.Node) -> tree.Node:
    return placements(node)[0][0]


def scope_body(node: tree.Node) -> list[tree.Node]:
    """The body of the function around the node, else of its module."""
    functions = (each for each in ancestors(node) if isinstance(each, tree.FunctionDef))
    return next((function.body for function in functions), node.module.body)


def argument(call: tree.Node, position: int | None, *keywords: str) -> tree.Argument | None:
    """The call's argument at `position` or under one of the `keywords`; None if there is none."""
    if not isinstance(call, tree.Call):
        return None
    for index, each in enumerate(call.args):
        is_positional = not each.keyword and not any(arg.star for arg in call.args[: index + 1])
        if each.keyword in keywords or (index == position and is_positional):
            return each
    return None


def last_name(node: tree.Node) -> str:
    """The `c` of `a.b.c` or `a.b.c(...)`; empty for any other kind of expression."""
    match node:
        case tree.Call(func=tree.Name(id=name) | tree.Attribute(attr=name)):
            return name
        case tree.Name(id=name) | tree.Attribute(attr=name):
            return name
    return ""


def quoted(node: tree.Node, width: int = 40) -> str:
    """The node's text for a message: on one line, shortened, in backticks."""
    if isinstance(node, tree.FunctionDef | tree.ClassDef):
        return f"`{node.name}`"
    code = LITERAL.sub(lambda token: "" if token[0].startswith("#") else token[0], node.text)
    text = " ".join(code.split())
    return f"`{text if len(text) <= width else text[: width - 3] + '...'}`"


def integer_of(node: tree.Node) -> int | None:
    """The value of an integer literal such as `3` or `-1`; None for any other expression."""
    match node:
        case tree.Constant(value=int(value)):
            return value
        case tree.UnaryOp(op="-", operand=tree.Constant(value=int(value))):
            return -value
    return None


def indices_of(node: tree.Subscript) -> list[tree.Node]:
    index = node.index
    return index.items if isinstance(index, tree.Collection) and index.kind == "tuple" else [index]


def names_in(*nodes: tree.Node) -> list[tree.Name]:
    return [node for node in walk(nodes) if isinstance(node, tree.Name)]


def is_within(code: Iterable[tree.Node], node: tree.Node) -> bool:
    return any(contains(part, node) for part in code)


def without_docstring(body: list[tree.Node]) -> list[tree.Node]:
    first = body[0] if body else None
    is_text = isinstance(first, tree.Expr) and isinstance(first.value, tree.Constant)
    return body[1:] if is_text else body


def root_of(node: tree.Node) -> tree.Node:
    """The `a` of `a.b[0].c()`."""
    while isinstance(node, tree.Attribute | tree.Subscript | tree.Call):
        node = node.func if isinstance(node, tree.Call) else node.value
    return node


def stores_attribute(function: tree.Node) -> bool:
    body = function.body if isinstance(function, tree.FunctionDef) else []
    return any(isinstance(target, tree.Attribute) for target in targets_in(body))
