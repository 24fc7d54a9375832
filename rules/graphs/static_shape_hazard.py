from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow import order
from mxlint.analysis.nets.hot import hybridizations, switches_on
from mxlint.analysis.nets.training import is_training
from mxlint.analysis.nets.uses import (
    NetUse,
    entries,
    is_seen_after,
    may_use_after,
    net_uses,
    times_of,
)
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Const, constant
from mxlint.codemods.plan import Plan, planner
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule
from mxlint.source import tree

from ._shared.parts import layer_of

_RESULTS_CHANGE = "the results that the program has without `static_shape` are the ones wanted"
_WHY = "# static_shape updates BatchNorm's statistics asynchronously"


@rule("MX111", "static-shape-hazard", fixable=True, severity=Severity.WRONG)
def check(program: Program) -> Iterator[Violation]:
    """`static_shape=True` makes this program save stale statistics, or stop learning.

    The engine does not know that such a graph writes BatchNorm's running mean and variance. A
    save right after a training step does not wait for them, and writes those of an earlier step.
    The graph also keeps the gradient arrays of its first pass. After `force_reinit` or a cast of
    the parameters, the trainer reads new arrays that nothing writes. Neither raises an error.

    ## Remedy

    Call `mx.nd.waitall()` before saving or exporting. Where the parameters are initialised again
    or cast, drop `static_shape` and keep `static_alloc`, or call `hybridize` again afterwards.
    The fix changes the program's results, to those that it has without the flag, so it is unsafe.

    ## When not to apply it

    A program that waits between its last step and the save, as by reading the loss or by
    validating, saves statistics that are at most one step behind. It is not reported.
    """
    for call in program.find("method", "hybridize"):
        net = call.receiver
        if not isinstance(net, Block) or not (training := _static_runs(program, call, net)):
            continue
        renewal = next(_renewals(program, net, call, training), None)
        flag = syntax.argument(call.node, None, "static_shape")
        if renewal and flag and isinstance(call.node, tree.Call):
            yield Violation(
                call,
                "with `static_shape`, the net stops learning once it gets new gradient arrays",
                "remove `static_shape`, or hybridize again after the arrays are replaced",
                [note(renewal, "this replaces them after the net has been trained")],
                remove_static_shape(call.node, flag),
            )
        elif saves := _stale_saves(program, net, training):
            waits_for_nothing = "nothing waits for the last training step before this"
            yield Violation(
                call,
                "with `static_shape`, BatchNorm's statistics are saved before they are up to date",
                "call `mx.nd.waitall()` before saving",
                [note(save, waits_for_nothing) for save in saves],
                wait_for_statistics(saves),
            )


def _static_runs(program: Program, call: Event, net: Block) -> list[Event]:
    """The net's training runs under this `hybridize`; none unless `static_shape` stays on."""
    flag = call.args.keywords.get("static_shape")
    if not (isinstance(flag, Const) and flag.value and switches_on(call)):
        return []
    others = (each for each in hybridizations(program).get(net, ()) if each is not call)
    if any(order.may_follow(other, [call]) for other in others):
        return []
    runs = (run for run in entries(program, net) if order.is_seen_after(run, [call], net))
    return list(filter(is_training, runs))


def _renewals(
    program: Program, net: Block, call: Event, training: list[Event]
) -> Iterator[tree.Node]:
    """The code that gives the parameters new gradient arrays between two training runs."""
    for each in net_uses(program, net):
        if _surely_renews(program, each) and is_seen_after(program, each, net, training):
            for frame, position in times_of(program, each, net):
                loops = [loop for loop in frame.loops if loop not in call.frame.loops]
                loops_again = any(loop in run.frame.loops for run in training for loop in loops)
                if loops_again or any(run.index >= position for run in training):
                    yield each.site


def _surely_renews(program: Program, found: NetUse) -> bool:
    """Whether the use is `force_reinit` or a parameter's `cast`. (A block's `cast` retraces.)"""
    if found.meaning == "new dtype":
        return found.role == "parameter"
    flags = (each.args.get(3, "force_reinit") for each in program.events_at(found.site))
    return found.use.name == "initialize" and any(constant(each) is True for each in flags)


def _stale_saves(program: Program, net: Block, training: list[Event]) -> list[tree.Node]:
    """The statements that save BatchNorm statistics which nothing has waited for."""
    layers = (layer_of(each) for each in net.family())
    if not any(each and each.has_running_statistics for each in layers):
        return []
    found = []
    for each in net_uses(program, net):
        is_save = each.meaning == "reads values" and each.use.name.startswith(("save", "export"))
        is_save = is_save and may_use_after(program, each, net, training)
        for event in program.events_at(each.site) if is_save else ():
            last = [run for run in training if run.index < event.index][-1:]
            if last and not _may_wait_between(program, last[0], event):
                found.append(syntax.statement_of(each.site))
    return list(dict.fromkeys(found))


def _may_wait_between(program: Program, run: Event, save: Event) -> bool:
    for event in program.events[run.index : save.index]:
        is_unknown_call = event.kind in ("call", "run") and not event.name
        may_wait = event.kind == "sync" or (event.kind, event.name) == ("method", "update")
        guards = (guard for guard in event.frame.guards() if not save.frame.is_inside(guard))
        if (may_wait or is_unknown_call) and not any(map(program.heat.is_rare, guards)):
            return True
    return False


@planner("wait for BatchNorm's statistics")
def wait_for_statistics(plan: Plan, statements: list[tree.Node]) -> None:
    for statement in statements:
        plan.insert_before(statement, [f"{plan.spell_waitall(statement)}()  {_WHY}"])
    plan.assume(None, _RESULTS_CHANGE)


@planner("remove `static_shape`")
def remove_static_shape(plan: Plan, call: tree.Call, flag: tree.Argument) -> None:
    plan.remove_argument(call, flag)
    plan.assume(None, _RESULTS_CHANGE)
