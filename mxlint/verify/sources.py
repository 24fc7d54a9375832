"""Relates the code of two programs: their files, changed lines, statements and loops."""

from __future__ import annotations

import ast
import difflib
import functools
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mxlint.verify.probe.instrument import comprehensions, does_work
from mxlint.verify.programs import UserProgram
from mxlint.verify.results import VerifyError

_WRAPPED_SOURCE = 2.5
"""More than an equal body and target count for, and less than an equal header."""


class Line(NamedTuple):
    """In a notebook, lines count through all its cells."""

    path: str
    number: int

    @classmethod
    def parse(cls, text: str) -> Line:
        """From the probe's `LINE:PATH` or `loop:LINE:PATH`."""
        number, path = text.removeprefix("loop:").split(":", 1)
        return cls(path, int(number) if number.isdigit() else 0)


def text_of(program: UserProgram, path: str) -> str:
    try:
        return program.document(path).text
    except VerifyError:
        return ""


@functools.lru_cache(256)
def tree_of(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def counterpart(path: str, mine: UserProgram, theirs: UserProgram) -> str:
    """The file that has the same part in the other program."""
    if path == mine.entry:
        return theirs.entry
    relative = os.path.relpath(path, mine.import_folder)
    beside = os.path.normpath(os.path.join(theirs.import_folder, relative))
    is_there = beside in theirs.replacements or os.path.isfile(beside)
    return beside if is_there and not relative.startswith(os.pardir) else path


class LineMap:
    """How the lines of a new text relate to those of an old one. Indentation does not count."""

    def __init__(self, old: str, new: str) -> None:
        lines = [[line.strip() for line in text.split("\n")] for text in (old, new)]
        self._opcodes = difflib.SequenceMatcher(
            None, lines[0], lines[1], autojunk=False
        ).get_opcodes()
        self.changed = [
            index + 1
            for change, _, _, start, end in self._opcodes
            if change != "equal"
            for index in range(start, end)
            if lines[1][index]
        ]

    def origin(self, number: int) -> int:
        """The same line of the old text, or the nearest one."""
        for _, old_start, old_end, start, end in self._opcodes:
            if start < number <= end:
                return min(old_start + number - start, max(old_end, old_start + 1))
        return number


line_map = functools.lru_cache(256)(LineMap)


def changed_lines(old: UserProgram, new: UserProgram, paths: Iterable[str]) -> list[Line]:
    """The lines of these files of `new` that `old` does not have."""
    found = []
    for path in paths:
        before, after = text_of(old, counterpart(path, new, old)), text_of(new, path)
        if before != after:
            found += [Line(path, number) for number in line_map(before, after).changed]
    return found


def statements_at(program: UserProgram, lines: Iterable[Line]) -> list[Line]:
    """Where the innermost statement at each line begins, for those that the probe marks."""
    found = []
    for path, number in lines:
        around = _statements_by_line(text_of(program, path)).get(number)
        if around and does_work(around):
            found.append(Line(path, around.lineno))
    return list(dict.fromkeys(found))


def loop_at(program: UserProgram, line: Line) -> ast.For | ast.While | None:
    """None for a comprehension."""
    node = _statements_by_line(text_of(program, line.path)).get(line.number)
    return node if isinstance(node, ast.For | ast.While) else None


def bodies_at(program: UserProgram, lines: Iterable[Line]) -> list[Line]:
    """The statements in the functions and methods whose `def` or `class` is on these lines."""
    return [
        Line(path, node.lineno)
        for path, number in lines
        for around in [_statements_by_line(text_of(program, path)).get(number)]
        if isinstance(around, ast.FunctionDef | ast.ClassDef)
        for function in ast.walk(around)
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.stmt) and does_work(node)
    ]


@functools.lru_cache(256)
def _statements_by_line(text: str) -> dict[int, ast.stmt]:
    return {
        number: node
        for node in ast.walk(tree_of(text))  # outer statements come first
        if isinstance(node, ast.stmt)
        for number in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }


class LoopMatch(NamedTuple):
    name: str
    is_exact: bool
    """The two headers read the same."""
    tolerates_skipping: bool
    """The new body makes no new use of the loop's variables to index or count."""


class _Loop(NamedTuple):
    name: str
    function: str
    target: str
    source: str
    names: frozenset[str]
    body: frozenset[str]
    indexing: frozenset[str]


def match_loops(old: UserProgram, new: UserProgram, names: Iterable[str]) -> dict[str, LoopMatch]:
    """For each of these loops of `old`, the likeliest loop of `new` to stand for it."""
    wanted, matches = set(names), {}
    for path in {Line.parse(name).path for name in wanted}:
        other = counterpart(path, old, new)
        before, after = text_of(old, path), text_of(new, other)
        if before == after:  # also where neither can be read
            for name in wanted:
                if (line := Line.parse(name)).path == path:
                    matches[name] = LoopMatch(f"loop:{line.number}:{other}", True, True)
            continue
        scored = [
            (score, mine, theirs)
            for mine in _loops(before, path)
            for theirs in _loops(after, other)
            if (score := _likeness(mine, theirs))
        ]
        taken: set[tuple[str, str]] = set()
        for _, mine, theirs in sorted(scored, key=lambda each: -each[0]):
            if taken.isdisjoint(ends := (("old", mine.name), ("new", theirs.name))):
                taken.update(ends)
                is_exact = (mine.target, mine.source) == (theirs.target, theirs.source)
                tolerates = theirs.indexing <= mine.indexing
                matches[mine.name] = LoopMatch(theirs.name, is_exact, tolerates)
    return {name: match for name, match in matches.items() if name in wanted}


def _likeness(old: _Loop, new: _Loop) -> float:
    body = len(old.body & new.body) / max(1, len(old.body | new.body))
    same_target = bool(old.target) and old.target == new.target
    header = 2 * (old.source == new.source) + same_target + 0.5 * bool(old.names & new.names)
    same_function = old.function == new.function
    # Once batched, the old body lies in a helper, but the passes are those of the wrapped source.
    if same_function and old.names and old.source != new.source and old.source in new.source:
        header += _WRAPPED_SOURCE * (old.names <= new.names)
    return header + 2 * body + 0.5 * same_function if header or body > 0.5 else 0


@functools.lru_cache(256)
def _loops(text: str, path: str) -> list[_Loop]:
    def visit(node: ast.AST, function: str) -> Iterator[_Loop]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.For | ast.While):
                yield _describe(child, f"loop:{child.lineno}:{path}", function)
            for each in comprehensions(child) if isinstance(child, ast.stmt) else ():
                first = each.generators[0]
                loop = ast.For(first.target, first.iter, [ast.Expr(each.elt)], [])
                yield _describe(loop, f"loop:{each.lineno}:{path}", function)
            if not isinstance(child, ast.expr):
                yield from visit(
                    child, child.name if isinstance(child, ast.FunctionDef) else function
                )

    return list(visit(tree_of(text), ""))


def _describe(loop: ast.For | ast.While, name: str, function: str) -> _Loop:
    target, source = (loop.target, loop.iter) if isinstance(loop, ast.For) else (None, loop.test)
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    variables = _names(target) if target else frozenset()
    indices = [
        node.slice if isinstance(node, ast.Subscript) else node
        for node in nodes
        if isinstance(node, ast.Subscript) or _is_counting(node)
    ]
    return _Loop(
        name,
        function,
        ast.unparse(target) if target else "",
        ast.unparse(source),
        _names(source) - {"range", "len", "enumerate", "zip", "self"},
        frozenset(ast.dump(n) for n in nodes if isinstance(n, ast.stmt) and not hasattr(n, "body")),
        frozenset(ast.dump(index) for index in indices if _names(index) & variables),
    )


def _is_counting(node: ast.AST) -> bool:
    is_arithmetic = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod | ast.FloorDiv)
    return is_arithmetic and not isinstance(getattr(node, "left", None), ast.Constant)


def _names(node: ast.AST) -> frozenset[str]:
    return frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))
