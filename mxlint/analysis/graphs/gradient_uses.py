"""Uses of gradients that a graph, or its static memory, does not survive."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import bases_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Block, Items, Object, Unknown, Value, constant, sources_of


def _may_depend_on(value: Value, net: Value) -> bool:
    runs = [each for each in sources_of([value]) if isinstance(each, Event) and each.kind == "run"]
    nets = [run.receiver for run in runs if isinstance(run.receiver, Block)]
    if not isinstance(net, Block) or not runs or len(nets) < len(runs):
        return True
    return any(net in each.family() or each in net.family() for each in nets)


def _gradient_calls(program: Program, net: Value) -> list[Event]:
    """The `autograd.grad` calls that may differentiate through the net."""
    calls = program.find("call", "mxnet.autograd.grad")
    return [each for each in calls if _may_depend_on(each.args.get(0, "heads") or Unknown(), net)]


def higher_order_gradients(program: Program, net: Value) -> list[Event]:
    return [
        call
        for call in _gradient_calls(program, net)
        if (flag := call.args.get(4, "create_graph")) is not None and constant(flag) is not False
    ]


def own_gradient_arrays(program: Program, net: Value) -> list[Event]:
    """The calls that may give the net's parameters other gradient arrays than their own."""
    marked = program.find("call", "mxnet.autograd.mark_variables")
    attached = [each for each in program.find("method", "attach_grad") if _may_be_weights(each)]
    return [*_gradient_calls(program, net), *marked, *attached]


def _may_be_weights(call: Event) -> bool:
    makers = [each.origin for each in bases_of([call.receiver])]
    return isinstance(call.receiver, Unknown) or any(
        made and isinstance(made.receiver, Object) and made.receiver.kind == "parameter"
        for made in makers
    )


@once_per_program
def backward_passes(program: Program) -> list[Event]:
    calls = program.find("call", "mxnet.autograd.backward", "mxnet.autograd.grad")
    return sorted([*program.find("method", "backward"), *calls], key=lambda each: each.index)


def heads_of(backward: Event) -> Value:
    return (
        backward.receiver
        if backward.kind == "method"
        else backward.args.get(0, "heads") or Unknown()
    )


def head_hazards(program: Program, graph: Block, runs: list[Event]) -> Iterator[Hazard]:
    """A backward pass through one output of a graph writes the gradients of all its parameters."""
    recorded = [run for run in runs if run.frame.within(knowledge.RECORD)]
    has_heads = [run for run in recorded if run.result.each(Items)]
    for event in program.find("method", "step", "update") if recorded else ():
        flag = event.args.get(1 if event.name == "step" else None, "ignore_stale_grad")
        if isinstance(event.receiver, Object) and event.receiver.kind != "trainer":
            continue
        if flag is not None and constant(flag) is not False:
            if has_heads:
                yield hazard(event, "silent", "would update the idle heads of a graph")
            elif any(block.cls for block in graph.family()):
                yield hazard(event, "doubt", "skips none of this net's parameters")
    for run in has_heads:
        yield from _several_passes(program, run)


def _several_passes(program: Program, run: Event) -> Iterator[Hazard]:
    top = [*(each for each in run.frame.chain() if each.activation is each and each.forward)]
    outermost = program.events[top[-1].index - 1] if top else run
    passes = [
        each for each in backward_passes(program) if outermost in sources_of([heads_of(each)])
    ]
    if len({each.frame.branch for each in passes}) < len(passes):
        yield hazard(passes[1], "silent", "would wipe the gradients of the graph's other outputs")
    elif len(passes) != 1:
        yield hazard(run, "doubt", "has one backward pass for all its outputs")
    else:
        loops = (each for each in passes[0].frame.loops if each not in run.frame.loops)
        if any(program.heat.kind(each) != "device" for each in loops):
            yield hazard(passes[0], "doubt", "is one backward pass for all the net's outputs")
