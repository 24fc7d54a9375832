"""Which nets run fused recurrent layers on weights that no longer change."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import api
from mxlint.analysis.events import Event
from mxlint.analysis.heat import is_net_run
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
LOADS = api.words("load_parameters load_params load_dict load")
_WRITES = LOADS | api.words("set_data initialize")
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
        return block.api in api.FUSED_RNNS
    return bool(_ZOO_RNNS.fullmatch(f"{block.api} {constant(block.origin.args.get(0, 'name'))}"))


def touches(program: Program, found: RnnRun) -> list[Event]:
    """The library methods called on the layers, their holders and their parameters."""
    on_blocks = (event for block in found.related for event in program.done_to(block))
    # `layer.l0_i2h_weight` is not traced back to its layer.
    loose = (e for e in program.find("method", "set_data") if not isinstance(e.receiver, Object))
    events = (*on_blocks, *parameter_uses(program, found.related), *loose)
    return sorted((each for each in events if each.kind == "method"), key=lambda each: each.index)


def weights_still_change(program: Program, found: RnnRun) -> bool:
    if recording(found.run):
        return True
    cause = program.hot(found.run)
    training = recorded_runs(program, found.related)
    if not training and any(block.escape for block in found.related):
        training = updates(program)
    if any(may_befall(event, cause or found.run.frame, found.net) for event in training):
        return True
    writes = (event for event in touches(program, found) if event.name in _WRITES)
    return any(cause and program.hot(event) is cause for event in writes)


def is_joined(program: Program, found: RnnRun) -> bool:
    """Whether the program has given the layers a kernel of its own, as the fix does."""
    stores = program.find("store", "_forward_kernel")
    return any(store.receiver in found.related for store in stores) or any(
        call.function.name.startswith(JOIN)
        and any(block in found.related for value in call.args.all() for block in value.each(Block))
        for call in program.activations
        if call.function
    )
