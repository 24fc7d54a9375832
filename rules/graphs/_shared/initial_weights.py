"""Whether hybridizing changes the random numbers that a seeded program draws.

A graph runs its operators in the order in which they feed its outputs. MXNet 1.x also initialises
all deferred parameters in that order, before the first operator runs.
"""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.tracing.feeding import feeding_order, steps_of
from mxlint.analysis.values import Api, Block, Class, constant

from .closed_set import is_from_zoo
from .parts import has_deferred_shape, layer_of, trace_of

_CLAIM = "may give other, equally valid, random draws"


def reordered_draws(program: Program, graph: Block, runs: list[Event]) -> Iterator[Hazard]:
    seeds = _seeds(program)
    if not seeds or not runs:
        return
    is_loaded = any(map(_loads_all, program.done_to(graph)))
    may_defer = graph.family() if program.version < (2, 0) and not is_loaded else []
    deferred = {e for e in may_defer if _draws_weights(e) and not _has_run(program, e, runs[0])}
    random = {each for each in graph.family() if _is_random(program, each)}
    if deferred and random and _draws_before_weights(program, runs[0], deferred, random):
        yield hazard(seeds[0], "doubt", _CLAIM)
    if any(each.api.startswith("gluoncv.") for each in deferred):
        yield hazard(seeds[0], "doubt", _CLAIM)  # some of its nets add their branches out of order
    for block in graph.family():
        trace = trace_of(program, block)
        for call in trace.activations[trace.forward.node] if trace else ():
            drawing = [e for e in steps_of(program, call) if _draws(e, deferred | random)]
            if drawing[1:] and drawing != [e for e in feeding_order(program, call) if e in drawing]:
                yield hazard(seeds[0], "doubt", _CLAIM)


def _has_run(program: Program, block: Block, first: Event) -> bool:
    """Whether the block has surely got its weights before the graph's first run."""
    if block.part_of and _has_run(program, block.part_of, first):
        return True
    earlier = (e for e in program.done_to(block) if e.kind == "run" and e.index < first.index)
    return any(not e.frame.branch or first.frame.is_inside(e.frame.branch) for e in earlier)


def _loads_all(event: Event) -> bool:
    """Whether this surely loads every parameter of its net."""
    partial = event.args.get(2, "allow_missing")
    is_partial = partial is not None and constant(partial) is not False
    return event.name.startswith("load_") and not event.frame.branch and not is_partial


@once_per_program
def _seeds(program: Program) -> list[Event]:
    """Any library's `seed` or `set_seed` may seed MXNet.

    `Orthogonal` draws from NumPy, and a project's own initialiser may draw from anything.
    """
    calls = [each for each in program.find("call") if "seed" in each.short_name]
    has_own = any(each.find("_init_weight") or _is_initialiser(each) for each in program.classes)
    if has_own or program.find("call", "mxnet.init.Orthogonal"):
        return calls
    return [each for each in calls if not each.name.startswith(("random.", "numpy."))]


def _is_initialiser(cls: Class) -> bool:
    return any(isinstance(e, Api) and e.name.startswith("mxnet.init.") for e in cls.foreign_bases)


def _draws_weights(block: Block) -> bool:
    if is_from_zoo(block):
        return not block.origin.args.keywords.get("pretrained")
    return has_deferred_shape(block) and "Norm" not in block.name


def _is_random(program: Program, block: Block) -> bool:
    if trace := trace_of(program, block):
        return any(each.kind == "call" and _is_random_call(each) for each in trace.events)
    layer = layer_of(block)
    is_off = block.api in knowledge.FUSED_RNNS and block.origin.args.get(None, "dropout") is None
    return layer is not None and layer.is_random and not is_off


def _is_random_call(call: Event) -> bool:
    row = knowledge.function(call.name)
    return row is not None and row.is_random


def _draws(step: Event, drawing: set[Block]) -> bool:
    if isinstance(step.receiver, Block):
        return not drawing.isdisjoint(step.receiver.family())
    return step.kind == "call" and _is_random_call(step)


def _draws_before_weights(
    program: Program, first: Event, deferred: set[Block], random: set[Block]
) -> bool:
    """Dropout draws only in training, so a first call that predicts draws the same weights."""
    is_dropout_only = not any(trace_of(program, each) for each in random)
    if is_dropout_only and not first.frame.within(knowledge.RECORD, "mxnet.autograd.train_mode"):
        return False
    firsts = {
        e: next((r.index for r in program.done_to(e) if r.kind == "run"), -1)
        for e in deferred | random
    }
    is_repeated = any(
        each.origin.frame.loops != first.receiver.origin.frame.loops
        for each in random
        if first.receiver.origin
    )
    last = max(firsts[each] if firsts[each] >= 0 else len(program.events) for each in deferred)
    return is_repeated or any(firsts[each] <= last for each in random)
