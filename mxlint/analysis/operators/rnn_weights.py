"""Which nets run fused recurrent layers on weights that no longer change."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.heat import is_net_run
from mxlint.analysis.in_place import overwritten
from mxlint.analysis.program import Program
from mxlint.analysis.training import (
    holders,
    may_befall,
    parameter_uses,
    recorded_runs,
    recording,
    updates,
)
from mxlint.analysis.values import Block, Object, constant

JOIN = "join_rnn_weights"
"""The function that the fix adds."""
LOADS = knowledge.words("load_parameters load_params load_dict load")
_WRITES = LOADS | knowledge.words("set_data initialize")
_OWN_WEIGHT = re.compile(r"\.[lr]\d+_[ih]2h_")
_ZOO_RNNS = re.compile(r".*\b((standard|awd)_lstm_lm_\w+|StandardRNN|AWDRNN)")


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
    return bool(_ZOO_RNNS.fullmatch(f"{block.api} {constant(block.origin.args.get(0, 'name'))}"))


def touches(program: Program, found: RnnRun) -> list[Event]:
    """The library methods called on the layers, their holders and their parameters."""
    on_blocks = (event for block in found.related for event in program.done_to(block))
    # `layer.l0_i2h_weight` is not traced back to its layer.
    loose = (
        event
        for event in program.find("method", "set_data", "data", "list_data")
        if not isinstance(event.receiver, Object)
        and (event.name == "set_data" or _OWN_WEIGHT.search(event.node.text))
    )
    events = (*on_blocks, *parameter_uses(program, found.related), *loose)
    return sorted((each for each in events if each.kind == "method"), key=lambda each: each.index)


def weights_still_change(program: Program, found: RnnRun) -> bool:
    if recording(found.run):
        return True
    cause = program.hot(found.run)
    training = recorded_runs(program, found.related)
    is_lent = any(block.escape for block in found.related) and not training
    if is_lent or sharing(program, found):
        training = updates(program)
    if any(may_befall(event, cause or found.run.frame, found.net) for event in training):
        return True
    writes = [event for event in touches(program, found) if event.name in _WRITES]
    writes += writes_in_place(program, found)
    return any(cause and program.hot(event) is cause for event in writes)


def sharing(program: Program, found: RnnRun) -> Event | None:
    """A block that is built on another's parameters, where either may hold these layers."""
    for block in program.blocks:
        given = block.origin.args.keywords.get("params")
        if given is None or constant(given) is None:
            continue
        owners = [each.wraps for each in given.each(Object)]
        if block in found.related or any(owner in found.related for owner in owners):
            return block.origin
    return None


def array_reads(program: Program, found: RnnRun) -> list[Event]:
    """The calls that hand out the weights' own arrays."""
    return [event for event in touches(program, found) if event.name in ("data", "list_data")]


def writes_in_place(program: Program, found: RnnRun) -> list[Event]:
    """The assignments into arrays that come from the weights."""
    reads = set(array_reads(program, found))
    writes = (*program.find("set-item"), *program.find("augment"))
    return [
        event
        for event in (*writes, *program.find("method", "copyto"))
        if (event.kind != "method" and _OWN_WEIGHT.search(event.node.text.partition("=")[0]))
        or not reads.isdisjoint(overwritten([event]))
    ]


def is_for_inference(program: Program, found: RnnRun) -> bool:
    """Unseen callers may train a net that an uncalled function runs, unless it comes trained."""
    is_loaded = any(event.name in LOADS for event in touches(program, found))
    return is_loaded or found.run.frame.root.role != "assumed"


def is_joined(program: Program, found: RnnRun) -> bool:
    """Whether the program has given the layers a kernel of its own, as the fix does."""
    stores = program.find("store", "_forward_kernel")
    return any(store.receiver in found.related for store in stores) or any(
        call.function.name.startswith(JOIN)
        and any(block in found.related for value in call.args.all() for block in value.each(Block))
        for call in program.activations
        if call.function
    )
