"""How a net is used from outside, and which of those uses a cached graph does not survive."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.decorators import exposes_values
from mxlint.analysis.events import Event
from mxlint.analysis.graphs.calling import call_hazards
from mxlint.analysis.graphs.gradient_uses import (
    head_hazards,
    higher_order_gradients,
    replaced_weights,
)
from mxlint.analysis.graphs.hidden_state import hidden_changes
from mxlint.analysis.graphs.nets import parents
from mxlint.analysis.graphs.parts import conversions, has_deferred_shape, trace_of
from mxlint.analysis.graphs.state import changed_state, is_initial, may_follow
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import (
    Block,
    Function,
    Items,
    Object,
    Unknown,
    Value,
    constant,
)
from mxlint.source import tree

COPIES = knowledge.words("copy.deepcopy pickle.dump pickle.dumps cloudpickle.dumps joblib.dump")
RESHAPERS = knowledge.words("add register_child cast")
_HOOKS = knowledge.words("register_forward_hook register_forward_pre_hook")
_DETECTORS = re.compile(r"ssd|yolo|rcnn|center_?net", re.IGNORECASE)


@once_per_program
def _parts(program: Program) -> dict[Block, list[Block]]:
    found = defaultdict(list)
    for block in program.blocks:
        if block.part_of:
            found[block.part_of].append(block)
    return found


def members(program: Program, net: Block) -> list[Block]:
    """The net, the blocks below it, and the pieces that the program takes out of those."""
    found = dict.fromkeys(net.family())
    pending = list(found)
    for block in pending:
        fresh = [part for part in _parts(program).get(block, ()) if part not in found]
        found.update(dict.fromkeys(fresh))
        pending += fresh
    return pending


def deeds(program: Program, net: Block) -> list[Event]:
    """All that is done to the net or to a piece of it, in order."""
    found = (event for block in members(program, net) for event in program.done_to(block))
    return sorted(found, key=lambda event: event.index)


def entries(program: Program, graph: Block) -> list[Event]:
    """The runs that enter the graph, or a piece of it, from outside."""
    inside = set(members(program, graph))
    return [
        run
        for run in deeds(program, graph)
        if run.kind == "run" and not (run.frame.forward and run.frame.forward.receiver in inside)
    ]


def outer_hazards(program: Program, graph: Block, since: int) -> Iterator[Hazard]:
    """What is in the way of running this block as a graph from the event at index `since` on."""
    runs = [run for run in entries(program, graph) if run.index >= since]
    yield from call_hazards(program, runs)
    if _is_detector(graph) and (switch := mode_switch(runs)):
        yield hazard(
            switch, "silent", "is in another mode than the call that the detector's graph keeps"
        )
    for event in deeds(program, graph):
        if event.kind == "method" and event.name in _HOOKS:
            if event.receiver is not graph or program.version >= (2, 0):
                yield hazard(event, "silent", "would fire only once, while the net is traced")
        elif event.index >= since and (found := _change_hazard(program, event, runs)):
            yield found
    for read, change in changed_state(program, graph, runs):
        text = f"changes later, and a graph keeps the first {syntax.quoted(read)}"
        yield hazard(change, "silent", text)
    yield from hidden_changes(program, graph, runs)
    yield from _unused_inputs(program, graph, runs)
    for event in copies_of(program, members(program, graph)):
        if may_follow(event, runs):
            yield hazard(event, "breaks", "fails on a hybridized net that has run")
        elif event.index >= since:
            yield hazard(event, "doubt", "gives a net that is only fed arrays")
    for event in program.find("method", *_HOOKS):
        if isinstance(event.receiver, Unknown) and _is_applied(event, deeds(program, graph)):
            yield hazard(event, "silent", "would fire only once, while the net is traced")
        elif isinstance(event.receiver, Unknown):
            yield hazard(event, "doubt", "is not about a layer of this net")
    for event in replaced_weights(program):
        yield hazard(event, "doubt", "does not put computed weights into this net")
    for event in higher_order_gradients(program, graph):
        yield hazard(event, "breaks", "needs higher-order gradients, which a graph does not give")
    if any(
        len(each.items) > 1 or not each.is_exact for run in runs for each in run.result.each(Items)
    ):
        yield from head_hazards(program)


def copies_of(program: Program, blocks: list[Block]) -> Iterator[Event]:
    """The calls that copy or pickle one of these, or anything that holds one."""
    for event in program.find("call", *COPIES):
        if not _reachable(event.args.all()).isdisjoint(blocks):
            yield event


def _reachable(values: list[Value]) -> set[Value]:
    held = [each for value in values for each in value.contents()]
    seen = set(held)
    for each in held:
        inner = [*each.attributes.values()] if isinstance(each, Object) else []
        inner += each.added if isinstance(each, Block) else []
        fresh = [part for value in inner for part in value.contents() if part not in seen]
        seen.update(fresh)
        held += fresh
    return seen


def _unused_inputs(program: Program, graph: Block, runs: list[Event]) -> Iterator[Hazard]:
    """MXNet 1.x infers deferred shapes from all inputs, and fails on one outside the graph."""
    trace = trace_of(program, graph)
    if not (trace and trace.is_symbolic and any(map(has_deferred_shape, graph.family()))):
        return
    if any(event.name.startswith("load_") for event in program.done_to(graph)):
        return
    forward = trace.forward.node
    read = {each.id for each in syntax.walk([forward]) if isinstance(each, tree.Name)}
    inputs = forward.params[2 if trace.forward.name == "hybrid_forward" else 1 :]
    for run in (each for each in runs if each.receiver is graph):
        for parameter, value in zip(inputs, run.args.positional, strict=False):
            if parameter.name not in read and constant(value) is not None:
                yield hazard(
                    parameter, "breaks", "is unused, so deferred shapes cannot be inferred"
                )


def _is_applied(event: Event, done: list[Event]) -> bool:
    """Whether it lies in a function that the net's `apply` runs on every layer."""
    function = event.frame.activation.function
    return any(each.name == "apply" and function in each.args.all() for each in done)


def _is_detector(net: Block) -> bool:
    """GluonCV's detectors ask `autograd.is_training()` what to return."""
    name = f"{net.api} {constant(net.origin.args.get(0, 'name'))}"
    return net.api.startswith("gluoncv.") and not net.part_of and bool(_DETECTORS.search(name))


def mode_switch(runs: list[Event]) -> Event | None:
    """The first run that trains where the first of all predicts, or the other way round."""
    seen = [run for run in runs if not run.frame.activation.is_assumed]
    modes = [bool(run.frame.within(knowledge.RECORD, "mxnet.autograd.train_mode")) for run in seen]
    return next((run for run, mode in zip(seen, modes, strict=True) if mode != modes[0]), None)


def _change_hazard(program: Program, event: Event, runs: list[Event]) -> Hazard | None:
    if is_initial(event):
        return None
    if event.name == "summary" and event.kind == "method":
        return hazard(event, "breaks", "fails on a hybridized net")
    is_child = event.kind == "store" and bool(event.args.positional[0].each(Block))
    if is_child or (event.kind == "method" and event.name in RESHAPERS):
        if program.version >= (2, 0):
            return hazard(event, "breaks", "switches hybridization off again")
        if may_follow(event, runs) and event.name != "cast":
            return hazard(event, "silent", "changes the net after its graph is built")
    if event.name in ("reset_ctx", "reset_device") and program.version >= (2, 0):
        return (
            hazard(event, "breaks", "fails on a hybridized net")
            if may_follow(event, runs)
            else None
        )
    is_library_net = isinstance(event.receiver, Block) and not trace_of(program, event.receiver)
    if event.kind == "store" and is_library_net and may_follow(event, runs):
        is_setting = event.name.startswith("_")
        text = (
            "changes later, and a graph keeps its first value"
            if is_setting
            else "is not read by the net"
        )
        return hazard(event, "silent" if is_setting else "doubt", text)
    return None


def unseen_uses(program: Program, net: Block) -> Iterator[Hazard]:
    """What a fix must assume about the code that the analysis cannot see."""
    made = net.origin
    if made.frame.activation.is_assumed:
        yield Hazard(made.node, "doubt", "the callers of this code only feed the net arrays")
    elif net.is_several:
        yield Hazard(made.node, "doubt", "every net that this code builds is used alike")
    # A layer "escapes" at its own origin when it is one of too many that a name may hold.
    escapes = (e.escape for e in net.family() if e is net or e.escape is not e.origin.node)
    if escape := next(filter(None, escapes), None):
        yield hazard(escape, "doubt", "only feeds the net arrays")
    for function, held in _seen_by_decorators(program):
        if net in held:
            text = f"the decorator of `{function.name}` only feeds the net arrays"
            yield Hazard(function.node, "doubt", text)


@once_per_program
def _seen_by_decorators(program: Program) -> list[tuple[Function, set[Value]]]:
    return [
        (call.function, _reachable([*call.args.all(), *call.returned]))
        for call in program.activations
        if call.function and call.function.decorators and exposes_values(call.function)
    ]


def is_only_a_list(program: Program, site: tree.Node) -> bool:
    """Whether a container's layers are only ever called one by one, by code that stays plain."""
    known = conversions(program)
    blocks = known.blocks[site]
    if any(known.can_convert(owner) for each in blocks for owner in parents(program).get(each, ())):
        return False
    used = [event for block in blocks for event in deeds(program, block)]
    runs = [event for event in used if event.kind == "run" or event.name == "unroll"]
    is_called = any(
        run.receiver in blocks or getattr(run.receiver, "part_of", None) for run in runs
    )
    return bool(runs) and not is_called
