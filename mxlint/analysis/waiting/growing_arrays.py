"""Arrays that a loop makes longer by joining them with one more piece."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import lookups, syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.in_place import changed_in, overwritten, shares_memory_with
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Object, Value, named
from mxlint.source import tree

_JOINS = knowledge.words("""
    mxnet.nd.concat mxnet.nd.Concat mxnet.nd.concatenate mxnet.np.concatenate mxnet.np.vstack
    mxnet.np.hstack mxnet.np.dstack
""")
_FEW_ROUNDS = 16


class Growth:
    """`target = concat(target, piece)` in a loop that does nothing else with `target`.

    `statement` includes a branch that takes the `first` piece as it is.
    """

    def __init__(self, program: Program, event: Event, loop: Loop, assignment: tree.Assign) -> None:
        assert isinstance(event.node, tree.Call) and isinstance(loop.node, tree.For | tree.While)
        self.event, self.frame = event, loop
        self._overwritten = overwritten(program.inside(loop))
        self.call, self.loop = event.node, loop.node
        self.target = assignment.targets[0]
        self.operands = _operands(self.call)
        self.statement: tree.Node = assignment
        self.first: tree.Node | None = None
        self._test: tree.Node | None = None
        self._find_first_piece(assignment)

    def _find_first_piece(self, assignment: tree.Assign) -> None:
        outer = syntax.ancestors(assignment)[0]
        whole: tree.Node
        pieces = [each.text for each in self.operands[1:]]
        match assignment.value, outer:
            case tree.IfExp(body=left, orelse=right) as choice, _:
                first, test, whole = (
                    (left if right is self.call else right),
                    choice.test,
                    assignment,
                )
            case _, tree.If(body=[tree.Assign() as one], orelse=[tree.Assign() as other]):
                start = one if other is assignment else other
                if start.targets[0].text != self.target.text or outer.text.startswith("elif"):
                    return
                first, test, whole = start.value, outer.test, outer
            case _:
                return
        if [first.text] == pieces:
            self.first, self._test, self.statement = first, test, whole

    def _mentions(self, nodes: list[tree.Node]) -> list[tree.Node]:
        named = (
            each for each in syntax.walk(nodes) if isinstance(each, tree.Name | tree.Attribute)
        )
        return [each for each in named if each.text == self.target.text]

    def _others(self) -> list[tree.Node]:
        """The mentions in the loop that are neither this join's nor a test for None."""
        own = [self.target, *self.operands]
        return [
            each
            for each in self._mentions([self.loop])
            if each not in own and not syntax.ancestors(each)[0].text.endswith(" None")
        ]

    @property
    def is_read(self) -> bool:
        return any(each not in syntax.targets(syntax.statement_of(each)) for each in self._others())

    @property
    def is_restarted(self) -> bool:
        """Each round begins with a new array, so nothing grows."""
        return any(
            syntax.statement_of(each) in (self.loop, *self.loop.body) for each in self._others()
        )

    @property
    def has_other_writes(self) -> bool:
        outside = (m for m in self._mentions([self.loop]) if not syntax.contains(self.statement, m))
        is_plain = self.first is not None or self.statement.end == self.call.end
        return any(True for _ in outside) or not is_plain

    @property
    def has_varying_options(self) -> bool:
        options = [each for each in self.call.args[1:] if each.value not in self.operands]
        names = {each.id for each in syntax.walk(options) if isinstance(each, tree.Name)}
        has_output = any(each.keyword == "out" for each in options)
        return has_output or not names.isdisjoint(syntax.assigned_names([self.loop]))

    @property
    def is_recorded_apart(self) -> bool:
        return self.event.frame.within(knowledge.RECORD) is not self.frame.within(knowledge.RECORD)

    @property
    def is_shared(self) -> bool:
        """Whether a function other than the loop's own may see the variable."""
        functions = lookups.code_around(self.loop).functions_mentioning(self.target.text)
        declared = rf"\b(global|nonlocal) .*\b{re.escape(self.target.text)}\b"
        return bool(functions or re.search(declared, lookups.hidden_writes(self.loop.module)))

    @property
    def runs_surely(self) -> bool:
        is_counted = isinstance(self.loop, tree.For) and re.fullmatch(
            r"range\([1-9]\d*\)", self.loop.iter.text
        )
        can_skip = re.search(r"\b(break|continue)\b", self.loop.text)
        return bool(is_counted) and self.statement in self.loop.body and not can_skip

    @property
    def needs_copy(self) -> bool:
        """Whether a piece may be a buffer that later rounds overwrite, as an executor's are."""
        given = self.event.args.positional
        pieces = given[1:] if self.call.args[0].value in self.operands else given[:1]
        for piece in (each for value in pieces for each in value.contents()):
            made = piece.origin
            if made is None or self.frame not in made.frame.loops:
                is_batch = any(each.kind == "loader" for each in _devices(piece))
                if not is_batch and not (made and made.kind == "call" and made.name in _JOINS):
                    return True
            elif made.short_name in _VIEWS or made.kind in ("index", "attribute"):
                return True
            if made in self._overwritten or (
                made and made.kind != "run" and shares_memory_with(made)
            ):
                return True
        changed = {each.text for each in changed_in(self.loop.body)}
        return any(operand.text in changed for operand in self.operands[1:])

    @property
    def is_start_overwritten(self) -> bool:
        """Whether the loop writes into the array that it starts from, under another name."""
        start = self.frame.carried.get(self.target.text)
        return start is not None and any(e.origin in self._overwritten for e in start.options())

    @property
    def starts_empty(self) -> bool:
        """Whether the branch takes the first piece as it is in the first round, and only then."""
        assert self._test is not None and self.first is not None
        is_first_when_true = self.first.start < self.call.start
        test = "".join(self._test.text.split())
        counter = syntax.targets(self.loop)[:1] if isinstance(self.loop, tree.For) else []
        if counter and isinstance(self.loop, tree.For) and self.statement in self.loop.body:
            counts = re.fullmatch(r"(enumerate|range)\([^,]*\)", self.loop.iter.text)
            forms = ["{}==0"] if is_first_when_true else ["{}>0", "{}!=0"]
            if test in (form.format(counter[0].text) for form in forms):
                return bool(counts) and "continue" not in self.loop.text
        block = syntax.placements(self.loop)[0][1]
        earlier = self._mentions(block[: block.index(self.loop)])
        start = syntax.statement_of(earlier[-1]) if earlier else None
        is_none = isinstance(start, tree.Assign) and start in block and _is_all_none(start.value)
        wanted = "isNone" if is_first_when_true else "isnotNone"
        return is_none and test == self.target.text + wanted


_VIEWS = knowledge.words("""
    reshape flatten squeeze expand_dims detach as_in_context as_in_ctx to_device get_outputs data
    grad forward
""")


def _devices(piece: Value) -> list[Object]:
    return piece.device.each(Object) if isinstance(piece, Array) and piece.device else []


def _is_all_none(value: tree.Node) -> bool:
    items = value.items if isinstance(value, tree.Collection) else [value]
    return bool(items) and all(each.text == "None" for each in items)


def _operands(call: tree.Call) -> list[tree.Node]:
    given = [each.value for each in call.args if not each.keyword]
    if given and isinstance(given[0], tree.Collection):
        return given[0].items
    return [] if any(each.star for each in call.args) else given


def growing_arrays(program: Program) -> Iterator[Growth]:
    for event in program.find("call", *_JOINS):
        loop = event.frame.loops[-1] if event.frame.loops else None
        if loop is None or loop.activation is not event.frame.activation:
            continue
        is_symbolic = event.receiver is named(knowledge.F) or any(
            each.style == "sym" for each in event.result.each(Array)
        )
        is_few = program.heat.kind(loop) in ("short", "device") or (
            loop.count is not None and loop.count <= _FEW_ROUNDS
        )
        statement = syntax.statement_of(event.node)
        if is_symbolic or is_few or not isinstance(loop.node, tree.For | tree.While):
            continue
        if not isinstance(statement, tree.Assign) or not isinstance(event.node, tree.Call):
            continue
        if event.node not in (statement.value, *_choices(statement.value)):
            continue
        growth = Growth(program, event, loop, statement)
        grows = any(each.text == growth.target.text for each in growth.operands)
        is_variable = isinstance(growth.target, tree.Name | tree.Attribute)
        if grows and is_variable and not growth.is_read and not growth.is_restarted:
            yield growth


def _choices(value: tree.Node) -> list[tree.Node]:
    return [value.body, value.orelse] if isinstance(value, tree.IfExp) else []
