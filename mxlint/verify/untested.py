"""Finds the uses of changed objects that a rehearsal never ran.

An object is followed by name through assignments, arguments, attributes and return values.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from mxlint.verify.probe.instrument import does_work
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.sources import (
    Line,
    changed_lines,
    counterpart,
    line_map,
    statements_at,
    text_of,
    tree_of,
)

Symbol = tuple[object, str]
"""A scope and a name in it. Attributes and the results of calls each share one scope."""
_ATTRIBUTE, _RESULT = "attribute", "result"
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _Scope(NamedTuple):
    path: str
    functions: tuple[_Function, ...] = ()
    owner: str | None = None
    """The class around the code."""


class _Statement(NamedTuple):
    scope: _Scope
    node: ast.stmt
    parts: list[ast.AST]
    """All its nodes but those of the statements inside it."""


def untested_uses(old: Rehearsal, new: Rehearsal) -> list[Line]:
    """Statements of the new program that are changed, or use what is, and that did not run."""
    paths = sorted(new.paths)
    changed = set(changed_lines(old.program, new.program, paths))
    if not changed:
        return []
    aliases = _Aliases(
        [
            each
            for path in paths
            for each in _statements(tree_of(text_of(new.program, path)), _Scope(path))
        ]
    )
    edited = [each for each in aliases.statements if _lines(each) & changed]
    touched = aliases.closure({symbol for each in edited for symbol in aliases.changed_by(each)})
    found = []
    rebound: set[Symbol] = set()
    for each in aliases.statements:
        line = Line(each.scope.path, each.node.lineno)
        if line in new.ran:
            rebound.clear()
        elif does_work(each.node) and aliases.may_run(each) and not _was_replaced(line, old, new):
            if _lines(each) & changed or aliases.read_by(each) & (touched - rebound):
                found.append(line)
            else:
                rebound |= aliases.bound_by(each)
    return found


def _was_replaced(line: Line, old: Rehearsal, new: Rehearsal) -> bool:
    """The old program ran at this place, so it is the change itself that bypasses the line."""
    path = counterpart(line.path, new.program, old.program)
    lines = line_map(text_of(old.program, path), text_of(new.program, line.path))
    origins = statements_at(old.program, [Line(path, lines.origin(line.number))])
    return new.is_finished and all(origin in old.ran for origin in origins)


def _lines(statement: _Statement) -> set[Line]:
    nodes = [statement.node, *statement.parts]
    return {Line(statement.scope.path, getattr(node, "lineno", 0)) for node in nodes}


def _statements(node: ast.AST, scope: _Scope) -> Iterator[_Statement]:
    for child in ast.iter_child_nodes(node):
        inner = scope
        if isinstance(child, ast.stmt):
            heads = [
                each
                for each in ast.iter_child_nodes(child)
                if not isinstance(each, ast.stmt | ast.ExceptHandler | ast.match_case)
            ]
            yield _Statement(scope, child, [part for head in heads for part in ast.walk(head)])
        if isinstance(child, _Function):
            inner = scope._replace(functions=(*scope.functions, child))
        elif isinstance(child, ast.ClassDef):
            inner = scope._replace(owner=child.name)
        if not isinstance(child, ast.expr):
            yield from _statements(child, inner)


class _Aliases:
    def __init__(self, statements: list[_Statement]) -> None:
        self.statements = statements
        self._locals: dict[object, set[str]] = defaultdict(set)
        self._functions: dict[str, list[_Function]] = defaultdict(list)
        self._classes = {
            each.node.name for each in statements if isinstance(each.node, ast.ClassDef)
        }
        self._mentioned: set[str] = set()
        self._links: dict[Symbol, set[Symbol]] = defaultdict(set)
        for each in statements:
            self._declare(each)
        for each in statements:
            self._link_statement(each)

    def closure(self, symbols: set[Symbol]) -> set[Symbol]:
        waiting = list(symbols)
        while waiting:
            found = self._links[waiting.pop()] - symbols
            symbols |= found
            waiting += found
        return symbols

    def may_run(self, statement: _Statement) -> bool:
        """Raising is no use of an object, and a function that nothing names is dead code."""
        return not isinstance(statement.node, ast.Raise) and all(
            each.name in self._mentioned or each.decorator_list
            for each in statement.scope.functions
        )

    def changed_by(self, statement: _Statement) -> set[Symbol]:
        node, scope = statement.node, statement.scope
        found = self.bound_by(statement)
        if isinstance(node, ast.ClassDef):
            found.add((_RESULT, node.name))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            found |= self._symbols(getattr(node.value.func, "value", None), scope)
        return found

    def bound_by(self, statement: _Statement) -> set[Symbol]:
        return self._accessed(statement, ast.Store)

    def read_by(self, statement: _Statement) -> set[Symbol]:
        return self._accessed(statement, ast.Load)

    def _accessed(self, statement: _Statement, how: type) -> set[Symbol]:
        nodes = [part for part in statement.parts if isinstance(getattr(part, "ctx", None), how)]
        return {symbol for node in nodes for symbol in self._symbols(node, statement.scope)}

    def _declare(self, statement: _Statement) -> None:
        node, scope = statement.node, statement.scope
        for part in statement.parts:
            if isinstance(part, ast.arg):
                self._locals[node].add(part.arg)
            elif isinstance(part, ast.Attribute):
                self._mentioned.add(part.attr)
            elif isinstance(part, ast.Name):
                self._mentioned.add(part.id)
                if isinstance(part.ctx, ast.Store) and scope.functions:
                    self._locals[scope.functions[-1]].add(part.id)
        if isinstance(node, ast.Global | ast.Nonlocal) and scope.functions:
            self._locals[scope.functions[-1], "outer"].update(node.names)
        if isinstance(node, _Function):
            self._functions[scope.owner or "" if node.name == "__init__" else node.name].append(
                node
            )
            if scope.owner and node.args.args and node.args.args[0].arg == "self":
                self._link({(node, "self")}, {(_RESULT, scope.owner)})

    def _link_statement(self, statement: _Statement) -> None:
        node, scope = statement.node, statement.scope
        if isinstance(node, ast.Assign):
            for target in node.targets:
                self._link(self._symbols(target, scope), self._symbols(node.value, scope))
        elif isinstance(node, ast.For) and isinstance(node.iter, ast.Tuple | ast.List):
            self._link(self._symbols(node.target, scope), self._symbols(node.iter, scope))
        elif isinstance(node, ast.Return) and scope.functions:
            self._link({(_RESULT, scope.functions[-1].name)}, self._symbols(node.value, scope))
        for call in (part for part in statement.parts if isinstance(part, ast.Call)):
            for function in self._functions.get(_called(call), ()):
                names = [each.arg for each in function.args.args if each.arg not in ("self", "cls")]
                named = [(each.arg or "", each.value) for each in call.keywords]
                for name, value in [*zip(names, call.args, strict=False), *named]:
                    self._link({(function, name)}, self._symbols(value, scope))

    def _link(self, these: set[Symbol], those: set[Symbol]) -> None:
        for symbol in these:
            self._links[symbol] |= those
        for symbol in those:
            self._links[symbol] |= these

    def _symbols(self, node: ast.AST | None, scope: _Scope) -> set[Symbol]:
        """The objects that an expression may be."""
        match node:
            case ast.Name(id=name):
                for function in reversed(scope.functions):
                    if name in self._locals[function] - self._locals[function, "outer"]:
                        return {(function, name)}
                return {("module", name)}  # one scope for all, as modules import each other's names
            case ast.Attribute(attr=name):
                return {(_ATTRIBUTE, name)}
            case ast.Call() if _called(node) in self._functions or _called(node) in self._classes:
                return {(_RESULT, _called(node))}
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return {symbol for item in items for symbol in self._symbols(item, scope)}
        return set()


def _called(call: ast.Call) -> str:
    return str(getattr(call.func, "id", None) or getattr(call.func, "attr", ""))
