"""The slim syntax tree that LibCST's tree is reduced to: meaning and offsets, no whitespace.

`start` and `end` are offsets in code points into `module.text`. A node's span leaves out its own
parentheses, except for tuples and generator expressions. Nodes compare by identity.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, fields


@dataclass(slots=True, eq=False, repr=False)
class Module:
    """One file. Every line of `text` ends in "\\n", whatever the file uses."""

    path: str
    text: str
    body: list[Node] = field(default_factory=list)
    is_notebook: bool = False
    cell_starts: tuple[int, ...] = ()
    """The offset at which each code cell of a notebook starts, in order."""
    is_python2: bool = False
    """The file has syntax that only Python 2 accepts, so new code must run there too."""
    answers: dict[object, object] = field(default_factory=dict)
    """A cache of what the analysis has worked out from this file alone."""
    _line_ends: list[int] | None = None

    def line_of(self, offset: int) -> int:
        """The line number, from 1. In a notebook, lines count on through all the code cells."""
        if self._line_ends is None:
            self._line_ends = [end.start() for end in re.finditer("\n", self.text)]
        return bisect_left(self._line_ends, offset) + 1


@dataclass(slots=True, eq=False, repr=False)
class Node:
    module: Module
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.module.text[self.start : self.end]

    def children(self) -> Iterator[Node]:
        found: list[Node] = []
        for name in CHILD_FIELDS[type(self)]:
            value = getattr(self, name)
            if type(value) is list:
                found += value
            elif value is not None:
                found.append(value)
        return iter(found)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.text[:60]!r}>"


# Expressions


@dataclass(slots=True, eq=False, repr=False)
class Name(Node):
    id: str


@dataclass(slots=True, eq=False, repr=False)
class Constant(Node):
    """Adjacent strings are one constant. Bytes, complex numbers and `...` have the value `...`."""

    value: object


@dataclass(slots=True, eq=False, repr=False)
class FString(Node):
    """`parts` holds Constant and Formatted nodes."""

    parts: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class Formatted(Node):
    value: Node


@dataclass(slots=True, eq=False, repr=False)
class Attribute(Node):
    value: Node
    attr: str


@dataclass(slots=True, eq=False, repr=False)
class Subscript(Node):
    """Several indices form a tuple Collection."""

    value: Node
    index: Node


@dataclass(slots=True, eq=False, repr=False)
class Slice(Node):
    lower: Node | None
    upper: Node | None
    step: Node | None


@dataclass(slots=True, eq=False, repr=False)
class Argument(Node):
    """The span runs from the star or keyword to the end of the value, with its parentheses."""

    value: Node
    keyword: str | None
    star: str


@dataclass(slots=True, eq=False, repr=False)
class Call(Node):
    func: Node
    args: list[Argument]


@dataclass(slots=True, eq=False, repr=False)
class BinOp(Node):
    """`op` is the operator as written."""

    left: Node
    op: str
    right: Node


@dataclass(slots=True, eq=False, repr=False)
class BoolOp(Node):
    left: Node
    op: str
    right: Node


@dataclass(slots=True, eq=False, repr=False)
class UnaryOp(Node):
    op: str
    operand: Node


@dataclass(slots=True, eq=False, repr=False)
class Compare(Node):
    """`ops` holds "<", "is not", "not in" and the like."""

    left: Node
    ops: list[str]
    comparators: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class IfExp(Node):
    body: Node
    test: Node
    orelse: Node


@dataclass(slots=True, eq=False, repr=False)
class Collection(Node):
    """`kind` is "tuple", "list" or "set"."""

    kind: str
    items: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class Starred(Node):
    value: Node


@dataclass(slots=True, eq=False, repr=False)
class Pair(Node):
    """A dictionary entry; `key` is None for `**value`."""

    key: Node | None
    value: Node


@dataclass(slots=True, eq=False, repr=False)
class Dict(Node):
    items: list[Pair]


@dataclass(slots=True, eq=False, repr=False)
class Generator(Node):
    """One `for target in iter if ...` clause."""

    target: Node
    iter: Node
    ifs: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class Comprehension(Node):
    """`kind` is "list", "set", "generator" or "dict"; for "dict", `element` is a Pair."""

    kind: str
    element: Node
    generators: list[Generator]


@dataclass(slots=True, eq=False, repr=False)
class Parameter(Node):
    """`kind` is "" (positional), "keyword" (keyword-only), "*" or "**"."""

    name: str
    kind: str
    default: Node | None


@dataclass(slots=True, eq=False, repr=False)
class Lambda(Node):
    params: list[Parameter]
    body: Node


@dataclass(slots=True, eq=False, repr=False)
class NamedExpr(Node):
    target: Node
    value: Node


@dataclass(slots=True, eq=False, repr=False)
class Yield(Node):
    value: Node | None
    is_from: bool


@dataclass(slots=True, eq=False, repr=False)
class Await(Node):
    value: Node


# Statements. A compound statement ends where its last inner statement ends.


@dataclass(slots=True, eq=False, repr=False)
class Expr(Node):
    value: Node


@dataclass(slots=True, eq=False, repr=False)
class Assign(Node):
    """Also an annotated assignment that has a value."""

    targets: list[Node]
    value: Node


@dataclass(slots=True, eq=False, repr=False)
class AugAssign(Node):
    """`op` has no "=": it is "+" for `+=`."""

    target: Node
    op: str
    value: Node


@dataclass(slots=True, eq=False, repr=False)
class Return(Node):
    value: Node | None


@dataclass(slots=True, eq=False, repr=False)
class Assert(Node):
    test: Node
    message: Node | None


@dataclass(slots=True, eq=False, repr=False)
class Simple(Node):
    """`kind` is "pass", "break", "continue", "raise", "del", "global", "nonlocal" or "other"."""

    kind: str
    values: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class Alias(Node):
    """`name` is dotted, or "*"."""

    name: str
    asname: str | None


@dataclass(slots=True, eq=False, repr=False)
class Import(Node):
    names: list[Alias]


@dataclass(slots=True, eq=False, repr=False)
class ImportFrom(Node):
    """`source` is "" in `from . import x`; `level` counts the dots."""

    source: str
    level: int
    names: list[Alias]


@dataclass(slots=True, eq=False, repr=False)
class If(Node):
    """An `elif` is an If alone in `orelse`."""

    test: Node
    body: list[Node]
    orelse: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class For(Node):
    target: Node
    iter: Node
    body: list[Node]
    orelse: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class While(Node):
    test: Node
    body: list[Node]
    orelse: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class WithItem(Node):
    value: Node
    target: Node | None


@dataclass(slots=True, eq=False, repr=False)
class With(Node):
    items: list[WithItem]
    body: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class Clause(Node):
    """An `except` (`test` is its type) or a `case` (its guard), and the names that it binds."""

    test: Node | None
    names: list[str]
    body: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class Try(Node):
    body: list[Node]
    handlers: list[Clause]
    orelse: list[Node]
    finalbody: list[Node]


@dataclass(slots=True, eq=False, repr=False)
class Match(Node):
    subject: Node
    cases: list[Clause]


@dataclass(slots=True, eq=False, repr=False)
class FunctionDef(Node):
    """The span starts at `def` or `async`, after the decorators. `name_start` is an offset."""

    decorators: list[Node]
    name: str
    name_start: int
    params: list[Parameter]
    body: list[Node]
    is_generator: bool


@dataclass(slots=True, eq=False, repr=False)
class ClassDef(Node):
    """The span starts at `class`, after the decorators. `name_start` is an offset."""

    decorators: list[Node]
    name: str
    name_start: int
    bases: list[Argument]
    body: list[Node]


_PLAIN_TYPES = ("Module", "int", "bool", "str", "str | None", "list[str]", "object")
CHILD_FIELDS: dict[type[Node], list[str]] = {
    kind: [each.name for each in fields(kind) if each.type not in _PLAIN_TYPES]
    for kind in list(globals().values())
    if isinstance(kind, type) and issubclass(kind, Node)
}
"""For each class of node, the fields that hold a node, a list of nodes or None."""
