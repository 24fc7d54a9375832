"""Uses of gradients that a graph, or its static memory, does not survive."""

from __future__ import annotations

import re
from collections.abc import Iterator

from mxlint.analysis.events import Event
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import (
    Block,
    Object,
    Value,
    constant,
    sources_of,
)


def _gradient_calls(program: Program, net: Value) -> list[Event]:
    """The `autograd.grad` calls that may differentiate through the net."""
    found = []
    for call in program.find("call", "mxnet.autograd.grad"):
        sources = sources_of(call.args.all()[:1])
        nets = [each.receiver for each in sources if isinstance(each, Event) and each.kind == "run"]
        known = [each for each in nets if isinstance(each, Block)]
        is_unclear = not isinstance(net, Block) or not nets or len(known) < len(nets)
        if is_unclear or (
            isinstance(net, Block)
            and any(net in each.family() or each in net.family() for each in known)
        ):
            found.append(call)
    return found


def higher_order_gradients(program: Program, net: Value) -> list[Event]:
    return [
        call
        for call in _gradient_calls(program, net)
        if (flag := call.args.get(4, "create_graph")) is not None and constant(flag) is not False
    ]


def replaced_weights(program: Program) -> list[Event]:
    """Assignments that swap a parameter's array behind its back, as meta-learning code does."""
    stores = (*program.find("store", "_data"), *program.find("set-item"))
    return [
        each
        for each in stores
        if re.search(r"\._data(\[|$)", each.node.text)
        and not each.node.text.startswith("self._data")
    ]


def keeps_gradients(program: Program, net: Value) -> bool:
    """Whether gradients of parameters may be held across calls: `static_shape` reuses them."""
    attached = (event.receiver.origin for event in program.find("method", "attach_grad"))
    marked = program.find("call", "mxnet.autograd.mark_variables")
    return bool(marked or _gradient_calls(program, net) or replaced_weights(program)) or any(
        made and isinstance(made.receiver, Object) and made.receiver.kind == "parameter"
        for made in attached
    )


def head_hazards(program: Program) -> Iterator[Hazard]:
    """A backward pass through one output of a graph writes the gradients of all its heads."""
    for event in program.find("method", "step", "update"):
        if constant(event.args.keywords.get("ignore_stale_grad")) is True:
            yield hazard(event, "silent", "would update the idle heads of a graph")
    passes = [*program.find("method", "backward"), *program.find("call", "mxnet.autograd.backward")]
    for event in passes:
        if constant(event.args.keywords.get("retain_graph")) is True:
            yield hazard(
                event, "silent", "leaves gradients that the next pass through a graph wipes"
            )
