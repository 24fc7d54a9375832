"""Loops that wait for the engine in every iteration, and could do without."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis.events import Event, Loop
from mxlint.analysis.loops.heat import is_net_run
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object, Unknown, constant, objects, sources_of
from mxlint.knowledge.data import LOADS_BATCH
from mxlint.knowledge.training import CHECK_GRADIENTS
from mxlint.knowledge.waiting import BARE_WAITS, READS_WEIGHTS, SUMMARIES, WHOLE_READS

from .._shared import host_values
from .._shared.host_values import in_every_iteration
from .._shared.picking import picking_loop
from .._shared.syncs import (
    SyncingLoop,
    is_optional,
    is_wanted_at_once,
    once_each,
    reads_all_parameters,
    runs_search,
    serialized_device_loops,
    syncs_by_loop,
)


def is_processed(program: Program, sync: Event, loop: Loop) -> bool:
    """Whether each iteration works on a whole array in NumPy, beyond adding up or collecting it."""
    return sync.name in WHOLE_READS and any(
        (use.kind not in ("augment", "return", "format") and use.short_name not in SUMMARIES)
        or any(
            e not in sync.frame.loops and e in sources_of(use.args.all()) for e in use.frame.loops
        )
        for use in in_every_iteration(program, sync, loop)
    )


def needlessly_syncing_loops(program: Program) -> Iterator[SyncingLoop]:
    """The hot loops from which every wait can go."""
    taking_turns = {sync.node for each in serialized_device_loops(program) for sync in each.syncs}
    found = []
    for loop, syncs in syncs_by_loop(program).items():
        if _is_sweep(program, loop) or any(each.node in taking_turns for each in syncs):
            continue
        needless = [each for each in syncs if _is_needless(program, each, loop)]
        is_bounded = _only_bounds_the_queue(program, syncs, loop)
        if len(needless) < len(syncs) or is_bounded or _waits_in_other_ways(program, loop):
            needless = [each for each in needless if _splits_step(program, each, loop)]
        found.append((loop, needless))
    return once_each(found)


def waits_in_every_iteration(program: Program, loop: Loop) -> list[Event]:
    return syncs_by_loop(program).get(loop, [])


def _only_bounds_the_queue(program: Program, syncs: list[Event], loop: Loop) -> bool:
    """A `waitall` after each step on the same arrays: Python has no batch to prepare meanwhile."""
    made = loop.iterable.origin
    if not made or made.name != "builtins.range":
        return False
    own = (each for each in program.inside(loop) if not each.frame.forward)
    has_input = any(
        each.short_name in LOADS_BATCH
        or (each.kind == "index" and loop in sources_of(each.args.all()))
        for each in own
    )
    is_last = all(e.name == "waitall" and not _splits_step(program, e, loop) for e in syncs)
    return is_last and not has_input


def _is_needless(program: Program, sync: Event, loop: Loop) -> bool:
    return not (
        program.hot(sync) is not loop
        or sync.name in ("metric", "save")
        or any(objects(each.activation.receiver, "metric") for each in sync.frame.chain(loop))
        or picking_loop(program, sync)
        or reads_all_parameters(sync)
        or is_wanted_at_once(program, sync, loop)
        or host_values.is_shown(program, sync, loop)
        or is_processed(program, sync, loop)
        or host_values.steers(program, sync, loop)
    )


def _waits_in_other_ways(program: Program, loop: Loop) -> bool:
    """Whether each iteration is timed, or runs code outside the project that is known to wait."""
    for event in program.inside(loop):
        is_unseen = event.kind == "method" and isinstance(event.receiver, Unknown)
        is_metric = is_unseen and event.name in ("update", "update_metric") and _takes_output(event)
        is_save = event.kind == "method" and event.name in READS_WEIGHTS
        is_checked = event.kind == "call" and event.short_name in CHECK_GRADIENTS
        is_checked &= constant(event.args.get(None, "check_isfinite")) is not False
        is_wait = (
            is_metric or is_save or is_checked or runs_search(event) or event.kind == "elapsed"
        )
        is_usual = is_wait and not is_optional(event, loop)
        if is_usual and loop in program.heat.each_round(event.frame):
            return True
    return False


def _takes_output(event: Event) -> bool:
    kinds = {each.kind for each in sources_of(event.args.all()) if isinstance(each, Event)}
    return event.name == "update_metric" or ("run" in kinds and "sync" not in kinds)


def _splits_step(program: Program, sync: Event, loop: Loop) -> bool:
    """A bare wait between the forward and the backward pass costs even if another follows."""
    events = program.inside(loop)
    return (
        sync.name in BARE_WAITS
        and any(is_net_run(each) for each in events if each.index < sync.index)
        and any(each.short_name == "backward" for each in events if each.index > sync.index)
    )


def _is_sweep(program: Program, loop: Loop) -> bool:
    """Whether each iteration runs a net of its own, as over checkpoints: one wait is nothing."""
    nets = [each.receiver for each in program.inside(loop) if is_net_run(each)]
    made = (net.origin if isinstance(net, Object | Unknown) else None for net in nets)
    return bool(nets) and all(each and each.frame.is_inside(loop) for each in made)
