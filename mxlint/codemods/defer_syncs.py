"""Turn a loop's waits in every round into one wait every few rounds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import lookups, syntax
from mxlint.analysis.events import Event, Frame, Guard, Loop
from mxlint.analysis.heat import is_full_queue
from mxlint.analysis.program import Program
from mxlint.codemods import edits, periodic_wait
from mxlint.codemods.deferral import is_suppressed, starts_own_line, within
from mxlint.codemods.plan import NoFixError
from mxlint.codemods.queues import read_late
from mxlint.codemods.replay import makes_new_array
from mxlint.findings import Edit, Fix, Note
from mxlint.source import tree

_TITLE = "Wait for the engine every few rounds"
_MOST_SYNCS = 40
_BARE_WAITS = ("waitall", "wait_to_read", "asnumpy", "asscalar")


def defer_syncs(program: Program, loop: Frame, syncs: list[Event]) -> dict[Event, Fix | Note]:
    """One fix for all the syncs of a loop that can have one, and an obstacle for each other."""
    try:
        plan = _Plan(program, loop, syncs)
        fix = plan.fix()
    except NoFixError as error:
        return dict.fromkeys(syncs, error.note)
    return {sync: plan.obstacles.get(sync, fix) for sync in syncs}


def results_needed_elsewhere(program: Program) -> Iterator[tuple[Event, Note]]:
    """Reads that a function returns to another file, which expects a number."""
    for sync in program.find("sync"):
        call = sync.frame.activation.node
        is_imported = sync.frame.activation.function and call.module is not sync.node.module
        if is_imported and isinstance(syntax.statement_of(sync.node), tree.Return):
            yield sync, NoFixError(call, "this caller expects the function's number").note


class _Plan:
    def __init__(self, program: Program, loop: Frame, syncs: list[Event]) -> None:
        if not isinstance(loop, Loop):
            raise NoFixError(syncs[0].node, "other code reads a metric's totals directly")
        if not isinstance(loop.node, tree.For | tree.While):
            raise NoFixError(loop.node, "the loop is a comprehension")
        if not edits.has_own_lines(loop.node) or len(syncs) > _MOST_SYNCS:
            raise NoFixError(loop.node, "this loop cannot be rewritten")
        self.program, self.loop, self.node = program, loop, loop.node
        self.obstacles: dict[Event, Note] = {}
        self.reads: list[Event] = []
        self.returns: list[Edit] = []
        self.waits: dict[tree.Node, Event] = {}
        self.clips: list[tree.Call] = []
        self.deferred = Fix(_TITLE, ())
        for sync in syncs:
            try:
                self._add(sync)
            except NoFixError as error:
                self.obstacles[sync] = error.note

    def _add(self, sync: Event) -> None:
        statement = syntax.statement_of(sync.node)
        is_dropped = isinstance(statement, tree.Expr) and statement.value is sync.node
        is_local = sync.frame.activation is self.loop.activation
        if is_suppressed(statement):
            raise NoFixError(statement, "this statement is marked `noqa`")
        if sync.name == "clip_global_norm":
            self.clips.append(self._clip(sync, is_dropped))
        elif is_dropped and is_local and sync.name in _BARE_WAITS:
            self.waits[self._bare_wait(statement)] = sync
        elif self.loop.parent and self.program.heat.cause(self.loop.parent):
            raise NoFixError(self.node, "the read would still be in every round of an outer loop")
        else:
            returns = [] if is_local else [self._return_array(sync, statement)]
            self.deferred = read_late(self.program, self.loop, [*self.reads, sync], _TITLE)
            self.reads.append(sync)
            self.returns += returns

    def _return_array(self, sync: Event, statement: tree.Node) -> Edit:
        """A helper that ends in `return loss.mean().asscalar()` leaves the read to its caller."""
        helper = sync.frame.activation
        function = helper.function.node if helper.function else None
        is_direct = helper.parent is not None and helper.parent.activation is self.loop.activation
        match statement, function:
            case tree.Return(
                value=tree.Call(func=tree.Attribute(value=array), args=[]) as read
            ), tree.FunctionDef(decorators=[], is_generator=False) as definition if (
                is_direct and read is sync.node and statement is definition.body[-1]
            ):
                pass
            case _:
                raise NoFixError(self.node, "the loop is in another function than the wait")
        own = syntax.statements(definition.body)
        if sum(isinstance(each, tree.Return) for each in own) > 1:
            raise NoFixError(definition, "this function has other results too")
        uses = lookups.words(definition.module)[definition.name]
        is_called_here = definition.module is self.node.module and isinstance(
            helper.node, tree.Call
        )
        if uses > 2 or not is_called_here or definition.name.startswith("__"):
            raise NoFixError(definition, "other callers of this function expect its number")
        start, end = read.start, read.module.text.rindex(".", array.end, read.end)
        calls = ".detach()" if sync.frame.within(knowledge.RECORD) else ""
        calls += "" if makes_new_array(array) else ".copy()"
        return edits.replace(read, read.module.text[start:end] + calls)

    def _clip(self, sync: Event, is_dropped: bool) -> tree.Call:
        call = sync.node
        if not (1, 4) <= self.program.version < (2, 0):
            raise NoFixError(call, "only MXNet 1.4 to 1.9 can clip without waiting")
        if not is_dropped or not isinstance(call, tree.Call):
            raise NoFixError(call, "the norm is used, and would become an array")
        if sync.args.get(2, "check_isfinite") is not None:
            raise NoFixError(call, "the check is asked for")
        return call

    def _bare_wait(self, statement: tree.Node) -> tree.Node:
        """The wait, with a loop around it that does nothing else."""
        (_, block), *outer = within(self.node, statement)
        if len(block) == 1 and outer and isinstance(outer[0][0], tree.For):
            statement, block = outer[0]
        if len(block) == 1 or not edits.has_own_lines(statement) or not starts_own_line(statement):
            raise NoFixError(statement, "the wait is all that its branch does")
        if any(isinstance(each, tree.Try) for each, _ in within(self.node, statement)):
            raise NoFixError(statement, "the wait lets its `try` catch the engine's errors")
        calls = [each for each in syntax.walk([statement]) if isinstance(each, tree.Call)]
        if len(calls) > 1:
            raise NoFixError(statement, "this statement computes as well as waits")
        return statement

    def fix(self) -> Fix:
        changes, assumptions = list(self.deferred.edits), list(self.deferred.assumptions)
        changes += self.returns
        changes += [edits.add_arguments(call, ["check_isfinite=False"]) for call in self.clips]
        waits = list(self.waits)
        if not self.reads and not self._waits_anyway():
            if waits and (last := waits[-1]) in self.node.body and "\n" not in last.text:
                lines, needed = periodic_wait.every_few_rounds(self.node, [waits.pop().text])
                changes += [*needed, edits.replace(last, f"\n{edits.indent_of(last)}".join(lines))]
            elif waits or self.clips:
                changes += periodic_wait.wait_at_end(self.node)
        self._check_blocks_survive(waits)
        changes += map(edits.delete, waits)
        if self.waits:
            assumptions.append(f"memory holds the batches of {periodic_wait.ROUNDS} queued rounds")
        if self.returns:
            assumptions.append("no other code calls the function that now returns an array")
        if self.clips:
            assumptions.append("the warning about an infinite gradient norm is not needed")
        if any(event.name in knowledge.CLOCKS for event in self._each_round()):
            assumptions.append("the times taken inside the loop need not be exact for each round")
        return Fix(_TITLE, tuple(changes), tuple(assumptions))

    def _each_round(self) -> list[Event]:
        events, heat = self.program.inside(self.loop), self.program.heat
        return [event for event in events if self.loop in heat.each_round(event.frame)]

    def _waits_anyway(self) -> bool:
        """Whether an earlier fix has left its periodic wait."""
        return any(
            is_full_queue(test, guard)
            for guard in self.program.frames_in(self.loop, Guard)
            if guard.loops[-1:] == (self.loop,)
            and any(event.kind == "sync" for event in self.program.inside(guard))
            for test in syntax.walk([guard.node])
        )

    def _check_blocks_survive(self, deleted: list[tree.Node]) -> None:
        blocks = [syntax.placements(statement)[0][1] for statement in deleted]
        counts = Counter(block[0] for block in blocks)
        if any(counts[block[0]] == len(block) for block in blocks):
            raise NoFixError(deleted[0], "the waits are all that their branch does")
