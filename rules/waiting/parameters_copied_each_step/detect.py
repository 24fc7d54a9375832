"""Training loops that fetch or save all the parameters in every step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis.events import Event, Loop
from mxlint.analysis.loops.heat import feeders, is_switched_off
from mxlint.analysis.program import Program
from mxlint.analysis.values import Unknown, Value, constant
from mxlint.knowledge.loading import LOADS_WEIGHTS, SAVES_WEIGHTS
from mxlint.knowledge.training import BACKWARD_PASSES

from .._shared.syncs import reads_all_parameters


class ParameterCopy(NamedTuple):
    event: Event
    loop: Loop
    load: Event | None
    """Where the same step reads the saved file again."""


def parameter_copies(program: Program) -> Iterator[ParameterCopy]:
    reads = filter(reads_all_parameters, program.find("sync", "asnumpy"))
    for event in (*program.find("method", "get_params", *SAVES_WEIGHTS), *reads):
        loop, owner = program.hot(event), event.receiver
        if not isinstance(loop, Loop) or program.heat.kind(loop) != "training":
            continue
        is_ours = event.kind == "sync" or getattr(owner, "kind", "") in ("module", "block")
        # A branch that depends on computed values is most likely "if this is the best so far".
        guards = event.frame.guards(loop)
        is_conditional = any(
            each.body and (each.test.sources or is_switched_off(each)) for each in guards
        )
        if is_conditional or not (is_ours or _is_trained(program, owner, loop)):
            continue
        load = _load_after(program, event, loop) if event.name in SAVES_WEIGHTS else None
        # An outermost loop with no loader goes over epochs, where a checkpoint is intended.
        if load or feeders(loop) or loop.loops[:-1]:
            yield ParameterCopy(event, loop, load)


def _is_trained(program: Program, owner: Value, loop: Loop) -> bool:
    """Whether `owner` is an unknown object on which the loop runs backward, like a Module."""
    steps = (each for each in program.inside(loop) if each.called in BACKWARD_PASSES)
    is_passed_in = isinstance(owner, Unknown) and not owner.library
    return is_passed_in and any(step.receiver is owner for step in steps)


def _load_after(program: Program, save: Event, loop: Loop) -> Event | None:
    path = save.args.get(0, "filename", "fname")
    for event in program.inside(loop):
        if event.index > save.index and event.kind == "method" and event.name in LOADS_WEIGHTS:
            other = event.args.get(0, "filename", "fname")
            if other is path or constant(other) == constant(path) is not ...:
                return event
    return None
