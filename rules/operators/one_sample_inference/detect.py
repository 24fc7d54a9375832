"""Loops that run a net on a known collection, one sample at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.arrays.operations import literal, operation_at
from mxlint.analysis.events import Activation, Event, Loop
from mxlint.analysis.flow import paths
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loops.heat import feeders, is_net_run
from mxlint.analysis.loops.iterations import Iteration, Step, iteration_of, stores_attribute
from mxlint.analysis.nets.losses import is_loss
from mxlint.analysis.nets.training import events_of_run, recording
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object
from mxlint.source import tree

from .._shared.options import is_certain
from .._shared.stacking import is_batch_holder
from .sample_shapes import could_batch

_FEWEST_SAMPLES = 8


class SingleSamples(NamedTuple):
    run: Event
    net: Object
    loop: Loop
    steps: list[Step]
    """First the call in the loop's own body, and last the net's."""
    inputs: list[tree.Node]
    """The arrays with one row that the net gets."""


def single_sample_runs(program: Program) -> Iterator[SingleSamples]:
    seen = set()
    for run in filter(is_net_run, program.find("run")):
        loop, net = program.hot(run), run.receiver
        if run.name == "predict":
            # It counts as a whole pass over its data, which here are one sample.
            loop = next(iter(program.heat.each_round(run.frame)), None)
        if not isinstance(loop, Loop) or not isinstance(net, Object) or loop.node in seen:
            continue
        if not _is_inference(program, run, net, loop) or not (steps := _steps(program, run, loop)):
            continue
        iteration, call = steps[-1]
        inputs = [each for each in arrays_given(program, call) if iteration.varies(each)]
        found = SingleSamples(run, net, loop, steps, inputs)
        if inputs and could_batch(program, run, loop, steps[0], inputs):
            seen.add(loop.node)
            yield found


def _is_inference(program: Program, run: Event, net: Object, loop: Loop) -> bool:
    if program.heat.kind(loop) == "training" or net.origin.frame.is_inside(loop):
        return False
    if recording(run) or run.frame.within("mxnet.autograd.train_mode"):
        return False
    if isinstance(net, Block) and is_loss(program, net):
        return False
    return run.frame.loops[-1] is loop and (loop.count or _FEWEST_SAMPLES) >= _FEWEST_SAMPLES


def _steps(program: Program, run: Event, loop: Loop) -> list[Step]:
    """None of them, unless the sample goes all the way and no result comes back as an input."""
    helpers = [each for each in run.frame.chain(loop) if isinstance(each, Activation)][::-1]
    iteration, found = iteration_of(program, loop.node), []
    for helper in (*helpers, None):
        call = helper.node if helper else run.node
        if not iteration or iteration.early_exit or not isinstance(call, tree.Call):
            return []
        if not iteration.holds(call) or any(iteration.feeds_back(call, e) for e in call.args):
            return []
        found.append(Step(iteration, call))
        iteration = _callee(program, found[-1], helper) if helper else None
    return found


def _callee(program: Program, step: Step, helper: Activation) -> Iteration | None:
    followed = next((e for e in program.calls_at(step.call) if e.activation is helper), None)
    # A tracker or a stateful scorer leaves something on `self` for its next call.
    if followed is None or stores_attribute(function := followed.function.node):
        return None
    varying = (each for each in step.call.args if step.iteration.varies(each.value))
    targets = [found for each in varying for found in parameters_for(each, step.call, followed)]
    body = function.body if isinstance(function, tree.FunctionDef) else [function.body]
    return Iteration(program, function, sorted(targets, key=lambda each: each.start), body)


def arrays_given(program: Program, call: tree.Call) -> list[tree.Node]:
    """A run's arguments, or what is in the batch or the iterator that a Module gets."""
    found: list[tree.Node] = []
    for argument in call.args:
        match holder := paths.sole_value(argument.value):
            case tree.Call(args=[first, *_]) if is_batch_holder(program, holder):
                data = paths.sole_value(first.value)
                is_listed = isinstance(data, tree.Collection)
                found += data.children() if is_listed else [first.value]
            case _:
                found.append(argument.value)
    return found


def mixes_samples(program: Program, found: SingleSamples) -> Iterator[Hazard]:
    """What in the net's own code shows that it is written for one sample."""
    for event in events_of_run(program, found.run):
        if event.kind == "sync":
            yield hazard(event, "silent", "reads a value in the net, which may be one sample's")
        elif event.short_name == "reshape" and arrays.shape_of(program, event.node)[:1] == (1,):
            yield hazard(event, "silent", "gives the net's data a batch size of 1")


def optional_batch_sizes(
    program: Program, found: SingleSamples, code: list[tree.Node]
) -> Iterator[Hazard]:
    """Where it is only an option's default that gives the net one sample at a time."""
    sizes = [
        syntax.argument(each.origin.node, 1 if each.kind == "loader" else 2, "batch_size")
        for each in feeders(found.loop)
    ]
    given = [each.value for each in sizes if each]
    for node in syntax.walk(code):
        operation = operation_at(program, node)
        if operation and operation.name == "reshape" and operation.options:
            shape = operation.options[0].value
            given += shape.items[:1] if isinstance(shape, tree.Collection) else [shape]
    for size in given:
        if literal(program, size) == 1 and not is_certain(program, size):
            yield hazard(size, "silent", "need not be 1")
