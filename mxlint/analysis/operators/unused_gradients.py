"""Backward passes through layers whose gradients no optimiser reads."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Guard
from mxlint.analysis.flow import arrays
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.graphs.nets import holders
from mxlint.analysis.heat import is_net_run, is_switched_off, is_update
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.training import (
    events_of_run,
    grad_req_settings,
    gradient_reads,
    has_weights,
    layers_of,
    may_concern,
    owners_of,
    recording,
    relatives,
    shares_parameters,
)
from mxlint.analysis.values import Array, Block, Object, Value, constant
from mxlint.knowledge import training
from mxlint.source import tree


class Trained(NamedTuple):
    """A block of which a trainer gets all parameters, or a choice by name or position."""

    trainer: Object
    block: Block
    is_choice: bool


class UnusedGradient(NamedTuple):
    why: Literal["untrained", "partly trained", "overwritten"]
    run: Event
    net: Block
    backward: Event


@once_per_program
def trained_blocks(program: Program) -> list[Trained] | None:
    """None if some trainer's parameters cannot be told."""
    found: list[Trained] = []
    for trainer in program.of_kind("trainer"):
        given = trainer.origin.args.get(0, "params")
        if given is None or not owners_of(given):
            return None
        collections = [each for each in given.contents() if isinstance(each, Object)]
        for collection in collections:
            updates = (e for e in program.done_to(collection) if e.name == "update")
            for more in (value for each in updates for value in each.args.all()):
                if not owners_of(more):
                    return None
                collections += [e for e in more.each(Object) if e not in collections]
            is_filtered = _is_filtered(program, trainer)
            found += [
                Trained(trainer, block, is_choice or is_filtered)
                for block, is_choice in _blocks_of(program, collection)
            ]
    return found


def _blocks_of(program: Program, collection: Value) -> list[tuple[Block, bool]]:
    """Whose parameters these are, each with whether they may be only some of its own."""
    made = collection.origin
    is_collected = made is not None and made.name == "collect_params"
    operation = arrays.operation_at(program, made.node) if made and is_collected else None
    for owner in origins_of(program, operation.operand) if operation and operation.operand else ():
        if isinstance(owner, tree.Subscript):
            wholes = [each for each in program.values_of(owner.value) if isinstance(each, Block)]
            if wholes:
                return [e for whole in wholes for e in _picked_layers(program, whole, owner.index)]
    is_choice = made is not None and _leaves_out_weights(constant(made.args.get(0, "select")))
    return [(each, is_collected and is_choice) for each in owners_of(collection) or ()]


def _picked_layers(program: Program, whole: Block, index: tree.Node) -> list[tuple[Block, bool]]:
    """The run takes `net[-1]` and `net[2:]` for any of the layers."""
    layers = layers_of(program, whole)
    written = [index.lower, index.upper, index.step] if isinstance(index, tree.Slice) else [index]
    numbers = [each and arrays.literal(program, each) for each in written]
    known = [each for each in numbers if each is None or type(each) is int]
    if not layers or known != numbers:
        return [(whole, True)]
    first = known[0] or 0
    chosen = layers[slice(*known)] if known[1:] else layers[first:][:1]
    return [(each, False) for each in chosen]


def _is_filtered(program: Program, trainer: Object) -> bool:
    """Whether a comprehension chooses the trainer's parameters by a test on their names."""
    given = syntax.argument(trainer.origin.node, 0, "params")
    for origin in origins_of(program, given.value) if given else ():
        clause = origin.generators[0] if isinstance(origin, tree.Comprehension) else None
        texts = [
            e.value
            for e in syntax.walk(clause.ifs if clause else [])
            if isinstance(e, tree.Constant)
        ]
        names = [each for each in texts if isinstance(each, str)]
        if names and not any(map(training.names_kind_of_parameter, names)):
            return True
    return False


def _leaves_out_weights(pattern: object) -> bool:
    """Whether a pattern chooses among layers. `.*weight` chooses among each layer's parameters."""
    try:
        names = ("layer0_weight", "layer0_bias")
        return isinstance(pattern, str) and not any(re.match(pattern, each) for each in names)
    except re.error:
        return False


def trainers_of(program: Program, block: Block) -> list[Trained]:
    """Those that get any of the block's parameters."""
    related = relatives(program, block)
    return [each for each in trained_blocks(program) or () if each.block in related]


def is_frozen(program: Program, block: Block) -> bool:
    """Whether training leaves all of a block's weights as they are."""
    if trained_blocks(program) is None or not _is_accounted_for(program, block):
        return False
    if not trainers_of(program, block):
        return True
    settings = [e for e in grad_req_settings(program) if may_concern(program, e[0].receiver, block)]
    above = holders(program, block)
    return all(constant(value) == "null" for _, value in settings) and any(
        owner in above and not is_choice
        for each, _ in settings
        if not any(isinstance(frame, Guard) for frame in each.frame.chain())
        for owner, is_choice in _blocks_of(program, each.receiver)
    )


def _is_accounted_for(program: Program, block: Block) -> bool:
    """Whether only trainers can use the block's gradients."""
    if any(each.escape or each.is_several for each in relatives(program, block)):
        return False
    return not gradient_reads(program, block) and not shares_parameters(program, block)


def runs_behind(values: Iterable[Value]) -> list[Event]:
    """The recorded runs of whole nets that a gradient from these arrays goes back through."""
    pending, seen, found = list(values), set(), []
    for value in pending:
        for array in value.contents():
            if not isinstance(array, Array) or array in seen:
                continue
            seen.add(array)
            pending += array.alternatives
            made = array.origin
            if made and recording(made) and made.short_name not in training.STOP_GRADIENT:
                found += [made] if made.kind == "run" and is_net_run(made) else []
                pending += [made.receiver, *made.args.all()]
    return list(dict.fromkeys(found))


@once_per_program
def backward_passes(program: Program) -> dict[Event, list[Event]]:
    """Each call of `backward`, with the runs that it goes back through."""
    calls = (*program.find("method", "backward"), *program.find("call", "mxnet.autograd.backward"))
    return {each: runs_behind([each.receiver, *each.args.positional[:1]]) for each in calls}


def passes_gradient_on(program: Program, run: Event) -> bool:
    """Whether something before the run may need the gradient that comes through it."""
    given = [each for value in run.args.all() for each in value.contents()]
    earlier = (each for value in given for each in value.sources if isinstance(each, Event))
    if any((each.kind == "run" and recording(each)) or _gives_weights(each) for each in earlier):
        return True
    marks = program.find("method", "attach_grad") + program.find("call", "mxnet.gluon.Parameter")
    return bool(marks or program.find("call", "mxnet.autograd.mark_variables"))


def _gives_weights(event: Event) -> bool:
    """A parameter's array asks for a gradient, also when it was fetched outside `record()`."""
    return event.kind == "method" and event.name in ("data", "list_data", "row_sparse_data")


def unused_gradients(program: Program) -> Iterator[UnusedGradient]:
    if trained_blocks(program) is None:
        return
    seen = set()
    for backward, runs in backward_passes(program).items():
        guards = (each for each in backward.frame.chain() if isinstance(each, Guard))
        cause = program.hot(backward)
        if not cause or any(map(is_switched_off, guards)):
            continue
        for run in runs:
            net = run.receiver
            if not isinstance(net, Block) or net.origin.frame.is_inside(cause):
                continue
            why = None if net in seen else _why_unused(program, run, net, backward)
            if why and (why.why == "partly trained" or _has_other_work(program, run, runs)):
                seen.add(net)
                yield why


def _has_other_work(program: Program, run: Event, runs: list[Event]) -> bool:
    """A backward pass that is left with no gradient to compute fails."""
    others = [e for each in runs for e in each.receiver.each(Block) if e is not run.receiver]
    return passes_gradient_on(program, run) or any(trainers_of(program, each) for each in others)


def _why_unused(program: Program, run: Event, net: Block, backward: Event) -> UnusedGradient | None:
    if not has_weights(net) or not _is_accounted_for(program, net):
        return None
    if any(may_concern(program, each.receiver, net) for each, _ in grad_req_settings(program)):
        return None
    trainers = trainers_of(program, net)
    if not trainers:
        # An uncalled function's net may have a trainer elsewhere, unless that function builds it.
        is_seen = run.frame.root is net.origin.frame.root
        return UnusedGradient("untrained", run, net, backward) if is_seen else None
    if untrained_parts(program, net) is not None:
        is_stopped = any(
            each.short_name in training.STOP_GRADIENT or each.name == "mxnet.autograd.pause"
            for each in events_of_run(program, run)
        )
        return None if is_stopped else UnusedGradient("partly trained", run, net, backward)
    if not passes_gradient_on(program, run) and _is_overwritten(program, net, trainers, backward):
        return UnusedGradient("overwritten", run, net, backward)
    return None


def untrained_parts(program: Program, net: Block) -> list[Block] | None:
    """None if the net is trained in full. Its untrained children, if they are all that is not."""
    trainers = trainers_of(program, net)
    above = holders(program, net)
    if any(each.block in above and not each.is_choice for each in trainers):
        return None
    if any(each.is_choice for each in trainers):
        return [] if len({each.trainer for each in trainers}) == 1 else None
    if not net.cls and training.has_weights(net.api):
        features = net.attributes.get("features")
        is_trained = isinstance(features, Block) and trainers_of(program, features)
        return None if is_trained else []
    children = [each for each in net.children() if has_weights(each)]
    frozen = [each for each in children if not trainers_of(program, each)]
    inner = (untrained_parts(program, each) for each in children if each not in frozen)
    return [] if any(each is not None for each in inner) else frozen or None


def _is_overwritten(program: Program, net: Block, trainers: list[Trained], backward: Event) -> bool:
    """Whether another backward pass replaces the net's gradients before its trainer steps."""
    steppers = {each.trainer for each in trainers}
    passes = backward_passes(program)
    loop = backward.frame.loops[0] if backward.frame.loops else backward.frame.root
    events = [each for each in program.inside(loop) if is_update(each)]
    if backward not in events:
        return False
    position, writers = events.index(backward), []
    for event in events[position + 1 :] + events[:position]:
        # A net that holds this one may detach its output, and so leave its gradients alone.
        if any(run.receiver is net for run in passes.get(event, ())):
            writers.append(event)
        elif event.receiver in steppers:
            branches = (each.frame.branch for each in writers)
            return any(each is None or event.frame.is_inside(each) for each in branches)
    return False


def unread_input_gradients(program: Program) -> Iterator[Event]:
    """The calls that bind a Module with `inputs_need_grad`, if nothing asks for those."""
    if program.find("method", "get_input_grads"):
        return
    for call in program.find("method", "bind"):
        module = call.receiver
        if not isinstance(module, Object) or module.kind != "module" or module.escape or module.cls:
            continue
        is_trained = any(map(is_update, program.done_to(module)))
        if is_trained and constant(call.args.get(3, "inputs_need_grad")) is True:
            yield call
