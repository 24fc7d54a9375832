"""Loops that run a net on a known collection, one sample at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event, Loop
from mxlint.analysis.flow import arrays, paths
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.graphs.nets import is_loss
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.heat import feeders, is_net_run
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.operators.iterations import Iteration, iteration_of, stores_attribute
from mxlint.analysis.program import Program
from mxlint.analysis.training import recording
from mxlint.analysis.values import Array, Block, Items, Object, Unknown, Value, constant
from mxlint.knowledge import samples, shapes
from mxlint.source import tree

_FEWEST_SAMPLES = 8
_DEEPEST_OPERAND = 6


class Step(NamedTuple):
    """A call on the way from the loop to the net, and the code that it stands in."""

    iteration: Iteration
    call: tree.Call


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
        if inputs and _could_batch(program, found):
            seen.add(loop.node)
            yield found


def _is_inference(program: Program, run: Event, net: Object, loop: Loop) -> bool:
    if program.heat.kind(loop) == "training" or net.origin.frame.is_inside(loop):
        return False
    if recording(run) or run.frame.within("mxnet.autograd.train_mode"):
        return False
    if isinstance(net, Block) and is_loss(net):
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


def is_batch_holder(program: Program, node: tree.Node) -> bool:
    """Whether this makes a `DataBatch`, a named tuple in its place, or an `NDArrayIter`."""
    for event in program.events_at(node):
        made = event.receiver.origin
        if event.name in ("mxnet.io.DataBatch", "mxnet.io.NDArrayIter"):
            return True
        if event.kind != "method" and made and made.name == "collections.namedtuple":
            return True
    return False


def _could_batch(program: Program, found: SingleSamples) -> bool:
    loop = found.loop
    events = [e for e in program.inside(loop) if loop in program.heat.each_round(e.frame)]
    if any(each.name in knowledge.CLOCKS or samples.is_interactive(each.name) for each in events):
        return False
    if sources := feeders(loop):
        is_regrouped = program.calls_at(getattr(loop.node, "iter", loop.node))
        return not is_regrouped and all(map(_yields_single_rows, sources))
    given = [arrays.shape_of(program, each) for each in found.inputs]
    if not all(_has_one_row(program, each) for each in found.inputs):
        return False
    collections = [*underlying(loop.iterable), *_indexed_collections(program, found.steps[0])]
    if any(map(_is_uniform, collections)):
        return True
    has_one_shape = (
        found.net.kind in ("module", "executor")
        or all(isinstance(size, int) for shape in given for size in shape)
        or any(each.short_name in shapes.FIXED_SIZE and _fixes_size(each) for each in events)
        or _starts_with_dense(program, found)
    )
    return has_one_shape and any(map(_is_listed, collections))


def _has_one_row(program: Program, node: tree.Node, depth: int = 0) -> bool:
    """An operand of unknown shape, such as a mean, is taken not to add rows."""
    if arrays.shape_of(program, node)[:1] == (1,):
        return True

    def has_such_operand(origin: tree.Node) -> bool:
        operation = arrays.operation_at(program, origin)
        parts = list(origin.children()) if isinstance(origin, tree.BinOp) else []
        if operation and operation.operand and arrays.keeps_shape(operation):
            parts = [operation.operand]
        return any(_has_one_row(program, each, depth + 1) for each in parts[:1])

    return depth < _DEEPEST_OPERAND and all(map(has_such_operand, origins_of(program, node)))


def _fixes_size(event: Event) -> bool:
    """A size that is worked out from the image keeps its proportions."""
    given = [each for value in event.args.all()[1:] for each in value.contents()]
    return event.kind == "run" or not any(isinstance(each, Unknown) for each in given)


def _starts_with_dense(program: Program, found: SingleSamples) -> bool:
    """Such a net takes samples of one size only."""
    inner = (e for e in program.events[found.run.index :] if e.frame.is_inside(found.run.frame))
    layers = (e.receiver for e in inner if e.kind == "run" and isinstance(e.receiver, Block))
    first = next((each for each in layers if not each.cls and not each.added), None)
    is_flat = first is not None and constant(first.origin.args.get(3, "flatten")) is not False
    return first is not None and first.name == "Dense" and is_flat


def _indexed_collections(program: Program, step: Step) -> list[Value]:
    """What a loop over positions takes its samples from."""
    iteration = step.iteration
    sources = (source for each in step.call.args for source in iteration.sources(each))
    return [
        value
        for node in syntax.walk(sources)
        if isinstance(node, tree.Subscript) and iteration.is_fixed(node.value)
        if iteration.varies(node.index)
        for value in program.values_of(node.value)
    ]


def _yields_single_rows(feeder: Object) -> bool:
    args = feeder.origin.args
    if feeder.api == "mxnet.io.NDArrayIter":
        size = args.get(2, "batch_size")
        return size is None or constant(size) == 1
    dataset = feeder.wraps if feeder.api == knowledge.DATA_LOADER else None
    return dataset is not None and _is_uniform(dataset) and constant(args.get(1, "batch_size")) == 1


def _is_uniform(collection: Value) -> bool:
    """Whether this is all there from the start, and its items have one shape."""
    made = collection.origin
    if isinstance(collection, Object):
        if collection.kind == "dataset" and collection.wraps:
            return _is_uniform(collection.wraps)
        rows = collection.origin.args.positional if collection.name == "ArrayDataset" else []
        is_stock = not collection.cls and samples.has_one_shape(collection.api)
        return is_stock and all(map(_is_uniform, rows))
    if isinstance(collection, Array):
        return made is not None and made.kind not in ("run", "unpack") and collection.style != "sym"
    if made and ("allow_pickle" in made.args.keywords or made.short_name in samples.POSITIONS):
        return False
    return isinstance(collection, Unknown) and collection.library in ("numpy", "pandas")


def _is_listed(collection: Value) -> bool:
    made = collection.origin
    if isinstance(collection, Items):
        is_counted = made is not None and made.short_name in samples.POSITIONS
        return (
            is_counted or collection.is_filled or (collection.is_exact and bool(collection.items))
        )
    if isinstance(collection, Object):
        return collection.kind == "dataset"
    return made is not None and made.name in samples.LISTINGS


def mixes_samples(program: Program, found: SingleSamples) -> Iterator[Hazard]:
    """What in the net's own code shows that it is written for one sample."""
    for event in program.events[found.run.index + 1 :]:
        forward = event.frame.forward
        if forward is None:
            return
        if event.kind == "sync":
            yield hazard(event, "silent", "reads a value in the net, which may be one sample's")
        elif event.short_name == "reshape" and arrays.shape_of(program, event.node)[:1] == (1,):
            yield hazard(event, "silent", "gives the net's data a batch size of 1")
        elif event.kind == "index" and constant(event.args.get(0)) == 0:
            yield hazard(event, "doubt", "does not pick the one sample of the batch")
