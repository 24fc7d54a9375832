"""Training loops that copy all parameters to the host, or through a file, in every step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis.events import Event, Guard, Loop
from mxlint.analysis.heat import feeders, is_switched_off
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.program import Program
from mxlint.analysis.values import Unknown, Value, constant, objects

_SAVES = ("save_parameters", "save_params", "save_checkpoint")
_LOADS = ("load_parameters", "load_params")


class ParameterCopy(NamedTuple):
    event: Event
    loop: Loop
    load: Event | None
    """Where the same step reads the saved file again."""


def parameter_copies(program: Program) -> Iterator[ParameterCopy]:
    reads = filter(reads_all_parameters, program.find("sync", "asnumpy"))
    for event in (*program.find("method", "get_params", *_SAVES), *reads):
        loop, owner = program.hot(event), event.receiver
        if not isinstance(loop, Loop) or program.heat.kind(loop) != "training":
            continue
        is_ours = event.kind == "sync" or getattr(owner, "kind", "") in ("module", "block")
        # A branch whose test is not understood is most likely "if this is the best so far".
        guards = [each for each in event.frame.chain(loop) if isinstance(each, Guard)]
        is_conditional = any(
            each.body and (each.test.sources or is_switched_off(each)) for each in guards
        )
        if is_conditional or not (is_ours or _is_trained(program, owner, loop)):
            continue
        load = _load_after(program, event, loop) if event.name in _SAVES else None
        # Without batches, a step is an epoch, and a checkpoint for each is intended.
        if load or feeders(loop) or loop.loops[:-1]:
            yield ParameterCopy(event, loop, load)


def reads_all_parameters(sync: Event) -> bool:
    """`each.data().asnumpy()` in a loop over a net's parameters."""
    made = sync.receiver.origin
    is_data = made is not None and made.name == "data" and bool(objects(made.receiver, "parameter"))
    sources = (each for loop in sync.frame.loops[-1:] for each in underlying(loop.iterable))
    return sync.name == "asnumpy" and is_data and any(objects(e, "parameters") for e in sources)


def _is_trained(program: Program, owner: Value, loop: Loop) -> bool:
    """Whether an object that was passed in is used like a Module."""
    steps = (each for each in program.inside(loop) if each.name in ("forward_backward", "backward"))
    return (
        isinstance(owner, Unknown) and not owner.library and any(e.receiver is owner for e in steps)
    )


def _load_after(program: Program, save: Event, loop: Loop) -> Event | None:
    path = save.args.get(0, "filename", "fname")
    for event in program.inside(loop):
        if event.index > save.index and event.kind == "method" and event.name in _LOADS:
            other = event.args.get(0, "filename", "fname")
            if other is path or constant(other) == constant(path) is not ...:
                return event
    return None
