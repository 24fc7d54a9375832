"""What a program records, trains and takes gradients of."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mxlint import knowledge
from mxlint.analysis.events import Event, Within
from mxlint.analysis.loops.heat import is_update
from mxlint.analysis.nets.structure import relatives
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Block, Const, Object, Value, constant
from mxlint.knowledge import training

_PAUSE = "mxnet.autograd.pause"
_PREDICT_MODE = "mxnet.autograd.predict_mode"


def recording(event: Event) -> Within | None:
    """The `autograd.record()` block that is in force for this event."""
    scope = event.frame.within(knowledge.RECORD, _PAUSE)
    return scope if scope and knowledge.RECORD in scope.managers else None


def is_training(run: Event) -> bool:
    return bool(run.frame.within(knowledge.RECORD, "mxnet.autograd.train_mode"))


@once_per_program
def updates(program: Program) -> list[Event]:
    """The recordings, backward passes, optimiser steps and `fit` calls."""
    found = (*program.find("call", knowledge.RECORD), *program.find("method"))
    return [event for event in found if event.name == "fit" or is_update(event)]


def recorded_runs(program: Program, blocks: Iterable[Block]) -> list[Event]:
    return [e for e in program.done_to_any(blocks) if e.kind == "run" and recording(e)]


@once_per_program
def _parameter_uses(program: Program) -> dict[Block, list[Event]]:
    return grouped(
        (block, event)
        for event in (*program.find("method"), *program.find("store"))
        if isinstance(used := event.receiver, Object) and used.kind in ("parameter", "parameters")
        for block in (used.wraps.each(Block) if used.wraps else ())
    )


def parameter_uses(program: Program, blocks: Iterable[Block]) -> list[Event]:
    """The methods called, and the attributes set, on these blocks' parameters."""
    return [event for block in blocks for event in _parameter_uses(program).get(block, ())]


def attribute_set(event: Event, attribute: str) -> Value | None:
    """The value that `p.attribute = value` or `params.setattr("attribute", value)` gives."""
    if event.kind == "store":
        return event.args.get(0) if event.name == attribute else None
    is_setter = event.name == "setattr" and constant(event.args.get(0, "name")) == attribute
    return event.args.get(1, "value") if is_setter else None


def owners_of(value: Value) -> list[Block] | None:
    """The blocks that these parameters, or blocks, belong to; None if that is not known."""
    found: list[Block] = []
    for each in value.contents():
        owner = each if isinstance(each, Block) else getattr(each, "wraps", None)
        if not isinstance(owner, Block):
            return None
        found.append(owner)
    return found


@once_per_program
def grad_req_settings(program: Program) -> list[tuple[Event, Value]]:
    events = (*program.find("store", "grad_req"), *program.find("method", "setattr"))
    return [(each, value) for each in events if (value := attribute_set(each, "grad_req"))]


def may_concern(program: Program, value: Value, block: Block) -> bool:
    """Whether `value`, some parameters or blocks, may include parameters of `block`."""
    owners = owners_of(value)
    return owners is None or not relatives(program, block).isdisjoint(owners)


def gradient_reads(program: Program, block: Block) -> list[Event]:
    """The calls that may hand out the gradients of a block's parameters."""
    reads = program.find("method", "grad", "list_grad")
    found = [each for each in reads if may_concern(program, each.receiver, block)]
    return found + program.find("call", "mxnet.autograd.grad")


@once_per_program
def _built_on_parameters(program: Program) -> list[tuple[Block, Value]]:
    """Each block that is built with `params=`, and that argument."""
    given = ((each, each.origin.args.keywords.get("params")) for each in program.blocks)
    return [(each, value) for each, value in given if value and constant(value) is not None]


def shares_parameters(program: Program, block: Block) -> Event | None:
    """A `params=` argument or `share_parameters` call that may involve this block."""
    for other, parameters in _built_on_parameters(program):
        if other in relatives(program, block) or may_concern(program, parameters, block):
            return other.origin
    for call in program.find("method", "share_parameters"):
        if any(may_concern(program, value, block) for value in (call.receiver, *call.args.all())):
            return call
    return None


def has_weights(block: Block) -> bool:
    return any(training.has_weights(each.api) for each in block.family() if not each.cls)


def freezes_symbols(program: Program) -> bool:
    """Whether a Module has fixed parameters, or a graph stops a gradient."""
    fixed = (e.origin.args.keywords.get("fixed_param_names") for e in program.of_kind("module"))
    stops = (f"mxnet.{space}.{name}" for space in ("sym", "nd") for name in training.STOP_GRADIENT)
    return any(e and constant(e) is not None for e in fixed) or bool(program.find("call", *stops))


def events_of_run(program: Program, run: Event) -> Iterator[Event]:
    """The events inside the forward methods that this run of a whole net calls."""
    for index in range(run.index + 1, len(program.events)):
        if program.events[index].frame.forward is None:
            return
        yield program.events[index]


def layers_of(program: Program, block: Block) -> list[Block]:
    """A Sequential's children in order; none unless the run has seen each of them added once."""
    added = [each for each in block.added if isinstance(each, Block)]
    adds = (each for each in program.done_to(block) if each.called == "add")
    is_exact = all(each.frame.branch is block.origin.frame.branch for each in adds)
    is_whole = not block.part_of and len(added) == len(block.added)
    return added if block.name.endswith("Sequential") and is_exact and is_whole else []


@once_per_program
def backward_passes(program: Program) -> list[Event]:
    calls = program.find("call", "mxnet.autograd.backward", "mxnet.autograd.grad")
    return sorted([*program.find("method", "backward"), *calls], key=lambda each: each.index)


@once_per_program
def mixed_modes(program: Program) -> Event | None:
    """A call that makes training mode differ from recording, such as `record(train_mode=False)`."""
    for calls, position, default in (
        (program.find("call", knowledge.RECORD), 0, True),
        (program.find("call", _PAUSE), 0, False),
        (backward_passes(program), None, True),
    ):
        for call in calls:
            flag = call.args.get(position, "train_mode")
            if flag is not None and constant(flag) is not default:
                return call
    switches = program.find("call", "mxnet.autograd.train_mode", "mxnet.autograd.set_training")
    if predicting := program.find("call", _PREDICT_MODE):
        predicting += [run for run in program.find("run") if run.frame.within(_PREDICT_MODE)]
        switches += [event for event in predicting if event.frame.within(knowledge.RECORD)]
    return switches[0] if switches else None


def asks_for_pretrained(call: Event) -> bool:
    return bool(constant(call.args.keywords.get("pretrained", Const(False))))
