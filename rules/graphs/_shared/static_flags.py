"""When `hybridize`'s flags `static_alloc` and `static_shape` leave the results unchanged.

A graph with `static_shape` goes on writing to the gradient arrays that it first saw. The engine
also does not know that such a graph writes BatchNorm's statistics, so reads of them do not wait.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.flow import order
from mxlint.analysis.flow.aliases import view_uses
from mxlint.analysis.flow.uses import Use
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.structure import has_unknown_children
from mxlint.analysis.nets.training import backward_passes, is_training, mixed_modes
from mxlint.analysis.nets.uses import entries, may_use_after, net_uses, unknown_uses
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Block, Object, Value
from mxlint.knowledge.gluon import STATIC_FLAGS_SINCE

from .gradient_uses import idle_output, own_gradient_arrays, varying_use
from .parts import Sites, graphs_in, layer_of, trace_of, traces_in

RENEWALS = ("new gradients", "new dtype", "new device")


def choose_flags(program: Program, nets: Sequence[Value], converted: Sites = ()) -> list[str]:
    """The keyword arguments that the target version has and that are sound for these nets."""
    if program.version < STATIC_FLAGS_SINCE:
        return []
    if any(static_alloc_hazard(program, net, converted) for net in nets):
        return []
    if any(static_shape_hazard(program, net, converted) for net in nets):
        return ["static_alloc=True"]
    return ["static_alloc=True", "static_shape=True"]


def static_shape_hazard(program: Program, net: Value, converted: Sites = ()) -> Hazard | None:
    if mixed := mixed_modes(program):
        return hazard(mixed, "doubt", "changes the mode of no queued pass")
    training = _training_events(program)
    if not isinstance(net, Block):
        return hazard(training[0], "doubt", "trains another net") if training else None
    if not training and net.origin.frame.root.role != "assumed":
        return None
    varying = _varying_uses(program, net, graphs_in(program, net, converted))
    return next(chain(_stale_array_hazards(program, net), varying), None)


def static_alloc_hazard(program: Program, net: Value, converted: Sites = ()) -> Hazard | None:
    """A static backward pass also runs through unused outputs, and updates their statistics."""
    for graph in graphs_in(program, net, converted) if isinstance(net, Block) else ():
        runs = entries(program, graph) if _has_statistics(program, graph) else []
        if run := idle_output(program, runs):
            return hazard(run, "doubt", "has no output with a BatchNorm that the loss leaves out")
    return None


@once_per_program
def _training_events(program: Program) -> list[Event]:
    """The events that may train a net, counting each net that is passed to unseen code."""
    calls = program.find("call", knowledge.RECORD, "mxnet.autograd.set_recording")
    helpers = [each for each in program.find("method") if each.name in ("fit", "step")]
    unseen = [each.origin for each in program.blocks if each.escape]
    return [*calls, *helpers, *backward_passes(program), *unseen]


def _stale_array_hazards(program: Program, net: Block) -> Iterator[Hazard]:
    runs = entries(program, net)
    for run in filter(is_training, runs) if _has_statistics(program, net) else ():
        yield hazard(run, "silent", "trains a BatchNorm, which `static_shape` would save stale")
    yield from unknown_uses(program, net)
    for event in own_gradient_arrays(program, net):
        yield hazard(event, "doubt", "keeps no gradient of this net's parameters")
    for each in net_uses(program, net):
        if each.meaning in RENEWALS and may_use_after(program, each, net, runs):
            yield hazard(each.site, "doubt", "gives the net no new gradient arrays")
    for shared in _borrowed_parameters(program, net):
        yield hazard(shared, "doubt", "shares parameters with a net that is never trained")
    for trace in traces_in(program, net):
        custom = (each for each in trace.events if each.short_name == "Custom")
        yield from (hazard(each, "doubt", "works in a static graph") for each in custom)


def _borrowed_parameters(program: Program, net: Block) -> Iterator[Event]:
    """Where the net takes parameters from another net, whose uses are not searched."""
    family = net.family()
    for event in (e for block in family for e in (block.origin, *program.done_to(block))):
        given = event.args.contents()
        if event.name == "share_parameters" or any(_is_foreign_parameter(e, family) for e in given):
            yield event


def _is_foreign_parameter(value: Value, family: list[Block]) -> bool:
    if not isinstance(value, Object) or value.kind not in ("parameter", "parameters"):
        return False
    return value.wraps not in (None, *family)


def _varying_uses(program: Program, net: Block, graphs: list[Block]) -> Iterator[Hazard]:
    """Hazards of a parameter that may be used twice in some steps and once in others.

    Two uses sum the gradient in a temporary array, which a static graph then keeps writing to.
    """
    for graph in graphs:
        runs = entries(program, graph)
        if run := varying_use(program, runs):
            yield hazard(run, "doubt", "runs once for every backward pass")
        recorded = (each for each in runs if each.frame.within(knowledge.RECORD))
        callers = (order.unknown_timing(program, run.node) for run in recorded)
        if caller := next(filter(None, callers), None):
            yield hazard(caller, "doubt", "runs the net once for every backward pass")
    for each in _value_uses(program, net):
        frames = [frame for frame, _ in order.moments(program, each.site)]
        is_recorded = any(e.within(knowledge.RECORD) and not e.forward for e in frames)
        if is_recorded or each.kind in ("unknown", "child"):
            yield hazard(each.site, "doubt", "does not put the parameters into a loss")


def _value_uses(program: Program, net: Block) -> Iterator[Use]:
    """The reads of the parameters' values. `data()` gives the live array, so its uses count too."""
    for read in (each for each in net_uses(program, net) if each.meaning == "reads values"):
        yield read.use
        for use in view_uses(program, [read.site]) if read.role == "parameter" else ():
            if use.kind != "attribute" or use.name not in knowledge.ARRAY_PROPERTIES:
                yield use


def _has_statistics(program: Program, net: Block) -> bool:
    """Whether the net may hold a BatchNorm."""
    for block in net.family():
        trace, layer = trace_of(program, block), layer_of(block)
        if trace:
            names = (each.short_name.lower().replace("_", "") for each in trace.events)
            is_open = any(each.effect == "unseen" for each in trace.hazards)
            if is_open or any("batchnorm" in each for each in names):
                return True
        elif block.api.startswith("gluonnlp."):
            continue  # none of its models has one
        elif layer is None or layer.has_running_statistics or "Lambda" in block.name:
            return True
        if has_unknown_children(block):
            return True
    return False
