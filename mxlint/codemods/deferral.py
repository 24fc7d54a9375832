"""Which statements of a loop can run a few rounds late, and what has to catch up with them."""

from __future__ import annotations

import re
from bisect import bisect_left

from mxlint.analysis import lookups, syntax
from mxlint.analysis.events import Activation, Event, Guard, Loop
from mxlint.analysis.heat import HOT_KINDS
from mxlint.analysis.in_place import container_of
from mxlint.analysis.program import Program
from mxlint.codemods import edits
from mxlint.codemods.plan import NoFixError
from mxlint.source import tree

_Function = tree.FunctionDef | tree.Lambda
_REFLECTS = re.compile(r"\b(locals|globals|eval|exec)\(|\bvars\(\)")


class Deferral:
    """Start from the statements that sync, and add those that use their results in every round.

    `late` lists them all. `readers` use the results now and then, and need them up to date.
    """

    def __init__(self, program: Program, loop: Loop, syncs: list[Event]) -> None:
        assert isinstance(loop.node, tree.For | tree.While)
        self.loop = loop.node
        self.events = program.inside(loop)
        self.helpers = {
            sync.frame.activation.node: sync
            for sync in syncs
            if sync.frame.activation is not loop.activation
        }
        """The calls whose result a helper reads as it returns it."""
        places = [sync.node for sync in syncs if sync not in self.helpers.values()]
        self.late = list(dict.fromkeys(map(syntax.statement_of, [*places, *self.helpers])))
        self.is_inner = any(
            outer.activation is loop.activation and program.heat.kind(outer) in HOT_KINDS
            for outer in loop.loops[:-1]
        )
        """A loop around this one may be fixed as well, so the new names must differ."""
        calls = program.frames_in(loop, Activation)
        self.called = list(dict.fromkeys(each.function.node for each in calls if each.function))
        self._callers = [e.node for e in loop.chain() if isinstance(e, Activation) and e.parent]
        self.readers: list[tree.Node] = []
        self.assumptions: list[str] = []
        self._results: dict[str, tree.Node] = {}
        self._reused: dict[str, tree.Node] = {}
        """Names that hold arrays until a statement like `loss = loss.asscalar()`."""
        self._rare = {
            guard.body[0]
            for guard in program.frames_in(loop, Guard)
            if guard.body and program.heat.is_rare(guard)
        }
        self._follow_results()
        self.late.sort(key=lambda statement: statement.start)
        self._check_other_readers()
        self._check_order()

    def is_result(self, node: tree.Node) -> bool:
        """Whether this names something that a late statement writes."""
        if not isinstance(node, tree.Name | tree.Attribute) or node.text not in self._results:
            return False
        reuse = self._reused.get(node.text)
        return reuse is None or node.start >= reuse.end or node.start == reuse.start

    def results_in(self, *nodes: tree.Node) -> list[str]:
        return [each.text for each in syntax.walk(nodes) if self.is_result(each)]

    def _follow_results(self) -> None:
        for statement in self.late:
            self._note_reuse(statement)
        for statement in self.late:
            _check_movable(statement, self.loop)
            self._results.update((each.text, each) for each in _written_by(statement))
            for other in syntax.statements(self.loop.body):
                if other in self.late or other in self.readers:
                    continue
                if not (used := self.results_in(*own_parts(other))):
                    continue
                if self._is_rare(other):
                    self.readers.append(other)
                elif _written_by(other):
                    self.late.append(other)
                else:
                    raise NoFixError(other, f"this uses `{used[0]}` in every round")

    def _note_reuse(self, statement: tree.Node) -> None:
        match statement:
            case tree.Assign(targets=[tree.Name(id=name)]) if mentions(name, statement.value):
                first = syntax.statement_of(mentions(name, *self.loop.body)[0])
                is_assignment = isinstance(first, tree.Assign) and first not in self.late
                if is_assignment and name in syntax.assigned_names([first]):
                    self._reused[name] = statement

    def _is_rare(self, statement: tree.Node) -> bool:
        return any(block[0] in self._rare for _, block in within(self.loop, statement))

    def _check_order(self) -> None:
        header = [self.loop.test] if isinstance(self.loop, tree.While) else own_parts(self.loop)
        if used := self.results_in(*header, *self.loop.orelse):
            raise NoFixError(self.loop, f"the loop itself uses `{used[0]}`")
        for name, reuse in self._reused.items():
            earlier = [*self.readers, *(each for each in self.late if mentions(name, each))]
            if any(each.start < reuse.start for each in earlier):
                raise NoFixError(reuse, f"`{name}` holds both an array and its value")
        for reader in self.readers:
            is_definition = isinstance(reader, tree.FunctionDef | tree.ClassDef | tree.Clause)
            if is_definition or not starts_own_line(reader):
                raise NoFixError(reader, "the totals cannot be brought up to date before this")

    def _has_other_names(self, name: str) -> bool:
        """Whether a result that changes in place is also kept elsewhere; the loop must not look."""
        is_container = any(_changes_in_place(each, name) for each in self.late)
        if not is_container and not any(_is_augmented(each, name) for each in self.late):
            return False
        uses = lookups.code_around(self.loop).mentions(name)
        others = [
            other
            for use in uses
            if use.start < self.loop.end and (other := _other_name(use, is_container))
        ]
        for other in others:
            for use in syntax.walk(self.loop.body):
                if use.text == other.text and use is not other and _is_read(use):
                    raise NoFixError(use, f"this would see `{name}` while it is behind")
        return bool(others)

    def _check_other_readers(self) -> None:
        """Code outside the loop's own text must never see a result that is behind."""
        scope = lookups.code_around(self.loop)
        if _REFLECTS.search(self.loop.text):
            raise NoFixError(self.loop, "the loop looks its variables up by name")
        for name, node in self._results.items():
            is_private = _is_private(node, self.loop, self.late)
            functions = _closures(node.module, scope, name) if isinstance(node, tree.Name) else []
            for function in [*functions, *([] if is_private else self.called)]:
                if _reads_from_outside(function, node):
                    raise NoFixError(function, f"this function also uses `{name}`")
            check_handlers(self.loop, name)
            is_private &= not self._has_other_names(name)
            if not is_private:
                for call in self._callers:
                    check_handlers(call, name)
                self.assumptions.append(f"no other code looks at `{name}` while the loop runs")
        for statement in syntax.statements(self.loop.body) if self.assumptions else ():
            if _hands_back_control(statement) and statement not in self.readers:
                if not self._is_rare(statement):
                    raise NoFixError(statement, "the caller could see totals that are behind")
                self.readers.append(statement)


def _is_augmented(statement: tree.Node, name: str) -> bool:
    """Whether it may add to a NumPy array, in place."""
    is_update = isinstance(statement, tree.AugAssign) and statement.target.text == name
    return is_update and ".asnumpy()" in statement.text


def _other_name(use: tree.Node, is_container: bool) -> tree.Node | None:
    """What this mention makes stand for, or hold, the same object."""
    match syntax.statement_of(use):
        case tree.Assign(targets=[target], value=value) if target is use:
            return value if isinstance(value, tree.Name | tree.Attribute | tree.Subscript) else None
        case tree.Assign(targets=[target], value=value) if is_container:
            held = [value, *(value.items if isinstance(value, tree.Collection) else ())]
            return target if use in held else None
        case tree.Expr(
            value=tree.Call(func=tree.Attribute(value=owner, attr="append"), args=[only])
        ) if is_container and only.value is use:
            return owner
    return None


def _is_read(use: tree.Node) -> bool:
    return use not in syntax.targets(syntax.statement_of(use))


@lookups.once_per_module
def _closures(_: tree.Module, scope: lookups.Code, name: str) -> list[_Function]:
    """The functions in a scope that use its variable."""
    return [each for each in scope.functions_mentioning(name) if not _is_local(each, name)]


def check_handlers(loop: tree.Node, name: str) -> None:
    """Code after the loop brings `name` up to date; an exception must not carry on past that."""
    for outer in syntax.ancestors(loop):
        if isinstance(outer, tree.FunctionDef):
            return
        if isinstance(outer, tree.Try) and loop.start < outer.body[-1].end:
            caught_at = outer.body[-1].end
        elif isinstance(outer, tree.With) and any("suppress" in i.text for i in outer.items):
            caught_at = outer.end
        else:
            continue
        uses = lookups.code_around(loop).mentions(name)
        if any(use.start > caught_at for use in uses[-1:]) or _is_carried_round(outer, uses):
            raise NoFixError(outer, f"`{name}` is used after an exception has ended the loop")


def _is_carried_round(handler: tree.Node, uses: list[tree.Node]) -> bool:
    """Whether a loop around the handler goes on with the old value in its next round."""
    around = syntax.ancestors(handler)
    outer = next((each for each in around if isinstance(each, tree.For | tree.While)), None)
    first = next((use for use in uses if outer and syntax.contains(outer, use)), None)
    if first is None:
        return False
    return _is_read(first) or isinstance(syntax.statement_of(first), tree.AugAssign)


def mentions(text: str, *nodes: tree.Node) -> list[tree.Node]:
    found = (each for each in syntax.walk(nodes) if isinstance(each, tree.Name | tree.Attribute))
    return [each for each in found if each.text == text]


def within(loop: tree.Node, node: tree.Node) -> list[tuple[tree.Node, list[tree.Node]]]:
    """The statements around a node up to one of the loop's own, each with its block."""
    return [pair for pair in syntax.placements(node) if pair[0].start > loop.start]


def own_parts(statement: tree.Node) -> list[tree.Node]:
    """A statement without the statements under it."""
    if isinstance(statement, tree.FunctionDef | tree.ClassDef):
        return [statement]
    inner = {each for block in syntax.blocks(statement) for each in block}
    return [each for each in statement.children() if each not in inner]


def starts_own_line(statement: tree.Node) -> bool:
    before = statement.module.text[edits.line_start(statement) : statement.start]
    return not before.strip() and not statement.text.startswith("elif")


def _written_by(statement: tree.Node) -> list[tree.Node]:
    """The variables and containers that an assignment or an `append` changes; else nothing."""
    match statement:
        case tree.Assign() | tree.AugAssign():
            written = syntax.targets(statement)
        case tree.Expr(value=tree.Call(func=tree.Attribute(attr="append" | "extend") as method)):
            written = [method.value]
        case _:
            return []
    roots = list(map(container_of, written))
    return roots if all(re.fullmatch(r"[\w.]+", each.text) for each in roots) else []


def _check_movable(statement: tree.Node, loop: tree.Node) -> None:
    if not _written_by(statement):
        raise NoFixError(statement, "the value is used at once, not added up or collected")
    if not edits.has_own_lines(statement) or is_suppressed(statement):
        raise NoFixError(statement, "this statement cannot be moved")
    if any(isinstance(each, tree.Try) for each, _ in within(loop, statement)):
        raise NoFixError(statement, "an error that this raises would escape its `try`")


def is_suppressed(statement: tree.Node) -> bool:
    """Whether its author has asked for it to be left alone."""
    return "noqa" in statement.module.text[statement.start : edits.line_end(statement)].lower()


def _hands_back_control(statement: tree.Node) -> bool:
    parts = syntax.walk(own_parts(statement))
    return isinstance(statement, tree.Return) or any(isinstance(p, tree.Yield) for p in parts)


def _is_private(result: tree.Node, loop: tree.Node, late: list[tree.Node]) -> bool:
    """Whether only this one local name leads to the result."""
    if not isinstance(result, tree.Name):
        return False
    scope = lookups.code_around(loop)
    if result.id in scope.declared_outer:
        return False
    uses = scope.mentions(result.id)
    earlier = bisect_left(uses, loop.start, key=lambda use: use.start)
    if not any(_changes_in_place(statement, result.id) for statement in late):
        # `+=` on a parameter may write into the caller's array.
        updated = (each.target.text for each in late if isinstance(each, tree.AugAssign))
        return bool(earlier) or result.id not in updated
    return bool(earlier) and _is_new_container(uses[earlier - 1])


def _changes_in_place(statement: tree.Node, name: str) -> bool:
    is_written = any(each.text == name for each in _written_by(statement))
    extends = isinstance(statement, tree.AugAssign) and statement.value.text.startswith("[")
    return is_written and (extends or name not in syntax.assigned_names([statement]))


def _is_new_container(target: tree.Node) -> bool:
    statement = syntax.statement_of(target)
    if not isinstance(statement, tree.Assign) or target not in syntax.targets(statement):
        return False
    value = statement.value
    is_tuple = isinstance(value, tree.Collection) and value.kind == "tuple"
    made = list(value.children()) if is_tuple else [value]
    return len(statement.targets) == 1 and all(
        isinstance(each, tree.Collection | tree.Dict | tree.Constant | tree.Comprehension)
        or (isinstance(each, tree.Call) and each.func.text.endswith(("zeros", "empty", "list")))
        for each in made
    )


def _is_local(function: _Function, name: str) -> bool:
    is_parameter = any(each.name == name for each in function.params)
    if isinstance(function, tree.Lambda):
        return is_parameter
    code = lookups.code_of(function.module, function)
    return (is_parameter or name in code.assigned) and name not in code.declared_outer


def _reads_from_outside(function: _Function, result: tree.Node) -> bool:
    if isinstance(result, tree.Attribute):
        found = (each for each in syntax.walk([function]) if isinstance(each, tree.Attribute))
        return any(each.attr == result.attr for each in found)
    return not _is_local(function, result.text) and bool(mentions(result.text, function))
