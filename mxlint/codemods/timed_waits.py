"""Make a stopwatch wait for the work that it times."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.program import Program
from mxlint.analysis.setup.timings import Timing, has_backlog, queues_work
from mxlint.codemods import edits
from mxlint.findings import Edit, Fix, Note
from mxlint.source import tree


def wait_for_timed_work(program: Program, timing: Timing) -> Fix | Note:
    stop = syntax.statement_of(timing.stop.node)
    is_mixed = any(queues_work(each) and syntax.contains(stop, each.node) for each in timing.events)
    if is_mixed or not _can_wait_before(timing.stop):
        return Note(None, "no fix: the clock is not read in a statement of its own")
    clocks = [timing.stop]
    if has_backlog(program, timing.start) and _can_wait_before(timing.start):
        clocks.insert(0, timing.start)
    changes = dict.fromkeys(edit for clock in clocks for edit in _wait_before(clock))
    # In a benchmark the wait is the point; in real work it also costs the overlap between steps.
    cause = program.hot(timing.stop)
    assumptions = ("a true timing is worth a wait in every step",) if cause else ()
    return Fix("wait for the engine before reading the clock", tuple(changes), assumptions)


def _can_wait_before(clock: Event) -> bool:
    statement = syntax.statement_of(clock.node)
    is_deferred = any(
        isinstance(each, tree.Lambda | tree.Comprehension) for each in syntax.ancestors(clock.node)
    )
    return edits.has_own_lines(statement) and not syntax.blocks(statement) and not is_deferred


def _wait_before(clock: Event) -> list[Edit]:
    statement = syntax.statement_of(clock.node)
    spellings = [edits.spell(statement, name) for name in ("mxnet.nd", "mxnet.npx")]
    namespace, imports = min(spellings, key=lambda each: (len(each[1]), each[0].count(".")))
    return [*imports, edits.insert_before(statement, [f"{namespace}.waitall()"])]
