"""Turn a loop's waits in every iteration into one wait every few iterations."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays.reads import array_read_by
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.effects import side_effects
from mxlint.analysis.flow.handlers import handler_around
from mxlint.analysis.flow.uses import unseen_caller
from mxlint.analysis.program import Program
from mxlint.codemods.edits import is_one_line
from mxlint.codemods.plan import NoFixError, Plan, planner
from mxlint.findings import Fix, Note
from mxlint.source import tree

from .._shared import periodic_wait
from .._shared.delays import hazards_of_running_ahead
from .._shared.syncs import SyncingLoop, is_dropped, syncs_by_loop
from .device_totals import DeviceTotals
from .late_reads import read_after_loop

_MOST_SYNCS = 40


def defer_syncs(program: Program, found: SyncingLoop) -> Fix | Note:
    """Keep the totals on the device if possible. Otherwise collect arrays and read them later."""
    on_device = _plan_reads(program, found, keeps_totals=True)
    if _has_no_open_assumption(on_device):
        return on_device
    # Reading later leaves the arithmetic as it is, so it may need fewer assumptions.
    collected = _plan_reads(program, found, keeps_totals=False)
    is_only_way = isinstance(collected, Fix) and not isinstance(on_device, Fix)
    return collected if is_only_way or _has_no_open_assumption(collected) else on_device


def _has_no_open_assumption(fix: Fix | Note) -> bool:
    return isinstance(fix, Fix) and all(each.kind != "open" for each in fix.rests_on)


def results_needed_elsewhere(program: Program) -> Iterator[tuple[Event, Note]]:
    """Reads that a function returns to another file, which expects a number."""
    for sync in program.find("sync"):
        call = sync.frame.activation.node
        is_imported = sync.frame.activation.function and call.module is not sync.node.module
        if is_imported and isinstance(syntax.statement_of(sync.node), tree.Return):
            yield sync, NoFixError(call, "this caller expects the value that was read").note


@planner("read the values less often")
def _plan_reads(plan: Plan, program: Program, found: SyncingLoop, *, keeps_totals: bool) -> None:
    loop = found.loop.node
    if not isinstance(loop, tree.For | tree.While):
        plan.refuse(loop, "the loop is a comprehension")
    plan.require(len(found.syncs) <= _MOST_SYNCS, loop, "this loop has too many reads")
    totals: dict[tree.Node, Event] = {}
    late = []
    for sync in found.syncs:
        _refuse_if_errors_are_caught(plan, sync, found.loop)
        targets = syntax.targets(syntax.statement_of(sync.node))
        if sync.name == "clip_global_norm":
            _clip_without_check(plan, program, sync)
        elif is_dropped(sync):
            _delete_wait(plan, program, sync, loop)
        elif sync.frame.activation is not found.loop.activation:
            totals[_return_array(plan, program, sync, loop)] = sync
        elif keeps_totals and len(targets) == 1 and isinstance(targets[0], tree.Name):
            totals[sync.node] = sync
        else:
            late.append(sync)
    readers = DeviceTotals(plan, program, loop, totals).readers if totals else []
    step = found.loop.parent and program.heat.cause(found.loop.parent)
    if isinstance(step, Loop):
        plan.require(not late, loop, "the read would still be in every step of the outer loop")
        _bound_outer_loop(plan, program, found.loop, step)
    elif not (late or _keeps_waiting(program, found, list(readers))):
        periodic_wait.wait_periodically(plan, program, loop)
    for sync in late:
        read_after_loop(plan, program, loop, sync)
    for event in program.inside(found.loop):
        if event.name in knowledge.CLOCKS and found.loop in program.heat.loops_repeating(
            event.frame
        ):
            plan.assume(event.node, "this clock need not be exact for each iteration")
    plan.account_for(hazards_of_running_ahead(program))


def _keeps_waiting(program: Program, found: SyncingLoop, readers: list[tree.Node]) -> bool:
    """Whether a wait that stays, in every iteration or every few, already bounds the queue."""
    gone = {each.node for each in found.syncs}
    stays = any(each.node not in gone for each in syncs_by_loop(program)[found.loop])
    return stays or periodic_wait.logs_often(program, found.loop, readers)


def _bound_outer_loop(plan: Plan, program: Program, inner: Loop, step: Loop) -> None:
    """Put the periodic wait in the outer loop `step`, since all of `inner` is just one step."""
    plan.assume(inner.node, "memory holds all that this loop queues")
    others = (each for each in program.inside(step) if not each.frame.is_inside(inner))
    if any(each.kind == "sync" and not each.frame.in_data for each in others):
        return
    if step.activation is inner.activation and isinstance(step.node, tree.For | tree.While):
        periodic_wait.wait_periodically(plan, program, step.node)


def _refuse_if_errors_are_caught(plan: Plan, sync: Event, loop: Loop) -> None:
    """An operator's error is raised at the next wait, so a `try` around the wait relies on it."""
    handler = handler_around(sync.node, sync.frame)
    if isinstance(handler, tree.Try) and handler is not handler_around(loop.node, loop):
        plan.refuse(handler, "the wait lets this `try` catch the engine's errors")


def _clip_without_check(plan: Plan, program: Program, sync: Event) -> None:
    call = sync.node
    is_possible = (1, 4) <= program.version < (2, 0)
    plan.require(is_possible, call, "only MXNet 1.4 to 1.9 can clip without waiting")
    if not is_dropped(sync) or not isinstance(call, tree.Call):
        plan.refuse(call, "the norm is used, and would become an array")
    plan.require(sync.args.get(2, "check_isfinite") is None, call, "the check is asked for")
    plan.add_arguments(call, ["check_isfinite=False"])
    plan.assume(call, "the warning about an infinite gradient norm is not needed")


def _delete_wait(plan: Plan, program: Program, sync: Event, loop: tree.Node) -> None:
    """Delete a bare wait, and also an inner loop that contains nothing else."""
    (statement, block), *outer = syntax.placements(sync.node)
    plan.require(syntax.contains(loop, statement), statement, "the wait is in another function")
    if len(block) == 1 and isinstance(outer[0][0], tree.For) and outer[0][0] is not loop:
        statement = outer[0][0]
    for each in side_effects(program, [statement]):
        plan.require(each.node is sync.node, statement, "this statement computes as well as waits")
    plan.delete(statement)
    plan.assume(statement, "this wait only limits the memory that queued work takes")


def _return_array(plan: Plan, program: Program, sync: Event, loop: tree.Node) -> tree.Node:
    """Turn a helper's `return loss.asscalar()` into `return loss`; return the helper's call."""
    statement, function = syntax.statement_of(sync.node), bindings.function_of(sync.node)
    call, array = sync.frame.activation.node, array_read_by(sync.node)
    is_result = isinstance(statement, tree.Return) and statement.value is sync.node
    is_direct = isinstance(call, tree.Call) and syntax.contains(loop, call)
    if not (is_result and is_direct and array and isinstance(function, tree.FunctionDef)):
        plan.refuse(sync.node, "this read is in another function than the loop")
    results = syntax.returns_in(function.body)
    plan.require(results == function.body[-1:], function, "this function has other results too")
    for each in program.calls_of(function):
        plan.require(each.node is call, each.node, "this caller expects the value that was read")
    for each in program.calls_at(call):
        plan.require(each.function.node is function, call, "this call may run another function")
    plan.require(not function.decorators, function, "its decorator expects the value that was read")
    plan.replace(sync.node, array.text if is_one_line(array) else f"({array.text})")
    claim = f"no other code calls `{function.name}`, which now returns an array"
    if caller := unseen_caller(program, function):
        plan.assume(caller, claim)
    else:
        plan.assume_until_run(call, claim)
    return call
