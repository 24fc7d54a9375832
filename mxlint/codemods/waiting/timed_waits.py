"""Make a stopwatch wait for the work that it times."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings
from mxlint.analysis.program import Program
from mxlint.analysis.waiting.timings import Timing, has_backlog, queues_work
from mxlint.codemods import edits
from mxlint.codemods.plan import Plan, planner
from mxlint.source import tree


@planner("wait for the engine before reading the clock")
def wait_for_timed_work(plan: Plan, program: Program, timing: Timing) -> None:
    stop = syntax.statement_of(timing.stop.node)
    work = (each for each in timing.events if queues_work(program, each))
    is_own = _can_wait_before(timing.stop) and not any(syntax.contains(stop, e.node) for e in work)
    plan.require(is_own, stop, "the clock is not read in a statement of its own")
    if has_backlog(program, timing.start) and _can_wait_before(timing.start):
        _wait_before(plan, timing.start)
    _wait_before(plan, timing.stop)
    plan.assume(timing.stop.node, "this time, which will grow, is meant to include the work")
    if program.hot(timing.stop):
        plan.assume(None, "a true timing is worth a wait in every step")


def _can_wait_before(clock: Event) -> bool:
    statement = syntax.statement_of(clock.node)
    is_deferred = any(
        isinstance(each, tree.Lambda | tree.Comprehension)
        for each in bindings.enclosing(clock.node)
    )
    return edits.has_own_lines(statement) and not syntax.blocks(statement) and not is_deferred


def _wait_before(plan: Plan, clock: Event) -> None:
    statement = syntax.statement_of(clock.node)
    spellings = [edits.spell(statement, name) for name in ("mxnet.nd", "mxnet.npx")]
    namespace, imports = min(spellings, key=lambda each: (len(each[1]), each[0].count(".")))
    plan.add(*imports)
    plan.insert_before(statement, [f"{namespace}.waitall()"])
