"""Uses of gradients that a graph, or its static memory, does not survive."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from mxlint import knowledge
from mxlint.analysis.events import Activation, Event, Frame, Guard, Loop
from mxlint.analysis.flow.aliases import bases_of
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.training import backward_passes
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import (
    Array,
    Block,
    Const,
    Items,
    Object,
    Unknown,
    Value,
    constant,
    sources_of,
)
from mxlint.knowledge.net_effects import FINITE_SLOPES
from mxlint.knowledge.training import STOP_GRADIENT
from mxlint.source import tree

from .parts import trace_of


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


def heads_of(backward: Event) -> Value:
    return (
        backward.receiver
        if backward.kind == "method"
        else backward.args.get(0, "heads") or Unknown()
    )


@once_per_program
def _passes_through(program: Program) -> dict[Event | Loop, list[Event]]:
    """For each run of a net, the backward passes whose heads are computed from it."""
    passes = backward_passes(program)
    return grouped((source, each) for each in passes for source in sources_of([heads_of(each)]))


@once_per_program
def _skipping_steps(program: Program) -> list[Event]:
    """The updates with `ignore_stale_grad`."""
    found = []
    for event in program.find("method", "step", "update"):
        flag = event.args.get(1 if event.name == "step" else None, "ignore_stale_grad")
        is_trainer = not isinstance(event.receiver, Object) or event.receiver.kind == "trainer"
        if is_trainer and flag is not None and constant(flag) is not False:
            found.append(event)
    return found


def head_hazards(program: Program, graph: Block, runs: list[Event]) -> Iterator[Hazard]:
    """A backward pass through one output of a graph writes the gradients of all its parameters."""
    recorded = [run for run in runs if run.frame.within(knowledge.RECORD)]
    has_heads = [run for run in recorded if run.result.each(Items)]
    for event in _skipping_steps(program) if recorded else ():
        if has_heads:
            yield hazard(event, "silent", "would update the idle heads of a graph")
        elif any(block.cls for block in graph.family()):
            yield hazard(event, "doubt", "skips none of this net's parameters")
    if has_heads:
        yield from _several_passes(program, has_heads)
    if has_heads and idle_output(program, has_heads):
        yield from _infinite_slopes(program, graph)


def _infinite_slopes(program: Program, graph: Block) -> Iterator[Hazard]:
    """A graph sends zeros back through an unused output, and zero times infinity is NaN."""
    for trace in filter(None, (trace_of(program, each) for each in graph.family())):
        for event in trace.events:
            is_operator = event.kind in ("call", "method", "operator") and event.result.each(Array)
            if is_operator and event.short_name not in FINITE_SLOPES:
                yield hazard(event, "doubt", "has a finite gradient, or feeds the loss")
                return


def _several_passes(program: Program, runs: list[Event]) -> Iterator[Hazard]:
    """Between two updates there must be one backward pass, or one for each device."""
    through = _passes_through(program)
    pairs = [(each, run) for run in runs for each in through.get(_outermost(program, run), ())]
    passes = dict(sorted(pairs, key=lambda pair: pair[0].index))
    if not passes:
        yield hazard(runs[0], "doubt", "has one backward pass for all its outputs")
    steps = [each.index for each in program.find("method", "step", "update")]
    for first, second in pairwise(passes):
        if not any(first.index < step < second.index for step in steps):
            if first.frame.branch is second.frame.branch:
                yield hazard(second, "silent", "would wipe the gradients of the other outputs")
            yield hazard(second, "doubt", "is the only backward pass before its update")
    for each, run in passes.items():
        loops = (loop for loop in each.frame.loops if program.heat.kind(loop) != "device")
        innermost = [*loops][-1:]
        is_updated = all(any(loop.index <= at < loop.end for at in steps) for loop in innermost)
        if not is_updated or any(loop not in run.frame.loops for loop in innermost):
            yield hazard(each, "doubt", "is one backward pass for all the net's outputs")


def _outermost(program: Program, run: Event) -> Event:
    """The run of the whole net that this one is part of."""
    forwards = [e for e in run.frame.chain() if isinstance(e, Activation) and e.role == "forward"]
    return program.events[forwards[-1].index - 1] if forwards else run


def varying_use(program: Program, runs: list[Event]) -> Event | None:
    """None if every backward pass goes through exactly one of these runs, or one on each device."""
    passes = backward_passes(program)
    taken: set[Event] = set()
    for run in (each for each in runs if each.frame.within(knowledge.RECORD)):
        source = _outermost(program, run)
        own = _passes_through(program).get(source)
        for backward in own or [each for each in passes if each.index > run.index][:1]:
            keeps_graph = backward.args.get(None, "retain_graph") is not None
            differing = set(run.frame.chain()).symmetric_difference(backward.frame.chain())
            if (
                backward in taken
                or keeps_graph
                or not all(_is_fixed(program, e) for e in differing)
            ):
                return run
            taken.add(backward)
    return None


def _is_fixed(program: Program, frame: Frame) -> bool:
    """Whether what is in this frame runs once for each time that the code around it does."""
    if isinstance(frame, Guard):
        return isinstance(frame.test, Const)
    if isinstance(frame, Loop):
        return program.heat.kind(frame) == "device" or isinstance(frame.iterable, Block)
    return True


def idle_output(program: Program, runs: list[Event]) -> Event | None:
    """A recorded run with several outputs, of which one may not feed its backward pass."""
    for run in (each for each in runs if each.frame.within(knowledge.RECORD)):
        outputs = _outputs(program, run)
        if outputs is None:
            return run
        source = _outermost(program, run)
        passes = _passes_through(program).get(source, [])
        for output in outputs if outputs[1:] else ():
            if not passes or not all(_feeds(output, heads_of(e), run, {}) for e in passes):
                return run
    return None


def _outputs(program: Program, run: Event) -> list[Value] | None:
    """None if they cannot be told apart. A toolkit's net shows them by how it is unpacked."""
    result = run.result
    if isinstance(result, Items) and result.is_exact:
        return [each for item in result.items for each in item.contents()]
    if not isinstance(result, Array):
        return None
    family = run.receiver.family() if isinstance(run.receiver, Block) else []
    if all(each.cls or each.api.startswith("mxnet.") for each in family):
        return [result]
    for use in uses_of(program, run.node):
        if use.kind == "iterate" and isinstance(use.site, tree.Collection):
            seen = (each for item in use.site.items for each in program.evaluations_of(item))
            return [each.value for each in seen if each.frame is run.frame] or None
        if use.kind in ("index", "iterate"):
            return None
    return [result]


def _feeds(output: Value, head: Value, run: Event, known: dict[Value, bool]) -> bool:
    """Whether gradients surely flow from the head to the output, on every path."""
    if head is output or head in known:
        return known.get(head, True)
    known[head], made = False, head.origin
    if isinstance(head, Items):
        known[head] = any(_feeds(output, each, run, known) for each in head.items)
    elif isinstance(head, Array) and head.alternatives:
        known[head] = all(_feeds(output, each, run, known) for each in head.alternatives)
    elif (
        made
        and made.index > run.index
        and (isinstance(head, Array) or made.short_name == "scale_loss")
    ):
        inputs = () if made.short_name in STOP_GRADIENT else (made.receiver, *made.args.all())
        known[head] = any(_feeds(output, each, run, known) for each in inputs)
    return known[head]
