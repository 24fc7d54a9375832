"""Which nets run fused recurrent layers on weights that no longer change."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.events import Event, Frame
from mxlint.analysis.flow.aliases import view_uses
from mxlint.analysis.flow.order import may_follow, runs_during
from mxlint.analysis.flow.writes import is_write
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loops.heat import is_net_run
from mxlint.analysis.nets.structure import holders
from mxlint.analysis.nets.training import (
    parameter_uses,
    recorded_runs,
    recording,
    shares_parameters,
    updates,
)
from mxlint.analysis.nets.uses import may_use_after
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Member, Object, constant
from mxlint.knowledge import training
from mxlint.knowledge.training import WRITE_WEIGHTS
from mxlint.source import tree

from .._shared.parameter_uses import uses_of_block

_FEW_STEPS = 64
"""Time steps times samples."""


class RnnRun(NamedTuple):
    run: Event
    net: Block
    layers: list[Block]
    related: list[Block]
    """The layers and every block that holds one: what is done to these reaches the weights."""


def rnn_runs(program: Program) -> Iterator[RnnRun]:
    """The runs of top-level nets that are, or hold, an `rnn.RNN`, `LSTM` or `GRU`."""
    layers: dict[Block, list[Block]] = {}
    for layer in filter(_joins_weights, program.blocks):
        for holder in holders(program, layer):
            layers.setdefault(holder, []).append(layer)
    for run in program.find("run") if layers else ():
        net = run.receiver
        if isinstance(net, Block) and net in layers and is_net_run(run):
            related = (each for layer in layers[net] for each in holders(program, layer))
            yield RnnRun(run, net, layers[net], list(dict.fromkeys(related)))


def _joins_weights(block: Block) -> bool:
    if block.part_of or not block.api.startswith("gluonnlp.model."):
        return block.api in knowledge.FUSED_RNNS
    names = block.name, str(constant(block.origin.args.get(0, "name")))
    return any(map(training.has_fused_rnn, names))


def touches(program: Program, found: RnnRun) -> list[Event]:
    """The library methods called on the layers, their holders and their parameters."""
    on_blocks = (event for block in found.related for event in program.done_to(block))
    loose = (
        event
        for event in program.find("method", "set_data", "data", "list_data")
        if not isinstance(event.receiver, Object)
        and (event.name == "set_data" or _is_on_own_weight(program, event, found))
    )
    events = (*on_blocks, *parameter_uses(program, found.related), *loose)
    return sorted((each for each in events if each.kind == "method"), key=lambda each: each.index)


def _is_on_own_weight(program: Program, event: Event, found: RnnRun) -> bool:
    """As in `layer.l0_i2h_weight.data()`, where the run only sees some attribute of the layer."""
    match event.node:
        case tree.Call(func=tree.Attribute(value=weight)):
            members = (each for each in program.values_of(weight) if isinstance(each, Member))
            return any(each.owner in found.layers for each in members)
    return False


def weights_still_change(program: Program, found: RnnRun) -> bool:
    if recording(found.run):
        return True
    cause = program.hot(found.run)
    steps = recorded_runs(program, found.related)
    is_lent = any(block.escape for block in found.related) and not steps
    if is_lent or any(shares_parameters(program, each) for each in found.layers):
        steps = updates(program)
    for step in steps:
        is_uncalled = (
            step.frame.activation.is_assumed and step.frame.root is not found.run.frame.root
        )
        is_setup = step.frame.root is found.net.origin.frame.root
        if may_follow(step, [found.run], found.net) or (is_uncalled and not is_setup):
            return True
    writes = (event for event in touches(program, found) if event.called in WRITE_WEIGHTS)
    return cause is not None and (
        any(program.hot(event) is cause for event in writes)
        or any(runs_during(program, each, cause) for each in writes_in_place(program, found))
    )


def writes_in_place(program: Program, found: RnnRun) -> list[tree.Node]:
    """The assignments into arrays that come from the weights."""
    reads = (each.node for each in touches(program, found) if each.called in ("data", "list_data"))
    return [use.site for use in view_uses(program, reads) if is_write(program, use)]


def later_weight_uses(program: Program, found: RnnRun, cause: Frame) -> Iterator[Hazard]:
    """What may need the separate weights once they are joined, beyond what the run has seen."""
    text = "does not need the layer's separate weights once they are joined"
    if found.run.frame.activation.is_assumed:
        yield Hazard(found.run.node, "doubt", "the callers of this code only run the net")
    for layer in found.layers:
        for each in uses_of_block(program, layer):
            is_plain = each.meaning in ("run", "part", "name") or each.use.kind in (
                "test",
                "identity",
            )
            if is_plain or each.use.name in training.SUIT_JOINED_WEIGHTS:
                continue
            is_later = may_use_after(program, each, layer, program.inside(cause)[:1])
            if is_later or each.meaning in ("unknown", "hook"):
                yield hazard(each.site, "unseen", text)


def is_for_inference(program: Program, found: RnnRun) -> bool:
    """Unseen callers may train a net that an uncalled function runs, unless it comes trained."""
    is_loaded = any(event.called in training.LOADS for event in touches(program, found))
    return is_loaded or found.run.frame.root.role != "assumed"


def has_small_input(program: Program, found: RnnRun) -> bool:
    """Whether a call is seen to get so little work that the copy is a large share of it."""
    given = syntax.argument(found.run.node, 0)
    sizes = arrays.shape_of(program, given.value)[:2] if given else ()
    known = [each for each in sizes if isinstance(each, int)]
    is_small = 1 in known or (len(known) == 2 and known[0] * known[1] <= _FEW_STEPS)
    return is_small or found.run.frame.root.role == "handler"


def is_joined(program: Program, found: RnnRun) -> bool:
    """Whether the program has given the layers a forward of its own, as the fix does."""
    stores = program.find("store", "hybrid_forward", "_forward_kernel")
    return any(store.receiver in found.related for store in stores)
