"""What Gluon does on the program's behalf: run a block's forward, fetch a loader's samples."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Activation, Arguments, Event
from mxlint.analysis.interpreter import access
from mxlint.analysis.interpreter.functions import enter
from mxlint.analysis.interpreter.iteration import pair
from mxlint.analysis.interpreter.machine import Machine
from mxlint.analysis.values import (
    NONE,
    UNKNOWN,
    Array,
    Block,
    Function,
    Items,
    Object,
    Unknown,
    Value,
    constant,
    join,
    named,
    objects,
    sources_of,
)
from mxlint.knowledge.calls import TRANSFORM_DATASET
from mxlint.source import tree

_DEEPEST_NESTING = 12
_MOST_CONTAINER_RUNS = 2
"""How often a container's children are run. Later runs reuse the last output."""


def forward_of(block: Block) -> Function | None:
    found = block.cls and (block.cls.find("forward") or block.cls.find("hybrid_forward"))
    return found if isinstance(found, Function) else None


def output_of(event: Event, inputs: list[Value]) -> Array:
    """The array that an event computes from its inputs, with the first input's style and device."""
    arrays = [each for value in inputs for each in value.contents() if isinstance(each, Array)]
    sources = sources_of(inputs)
    if event.kind == "run" and event.frame.forward is None:
        sources |= {event}
    first = arrays[0] if arrays else Array()
    return Array(event, sources, first.style, first.device)


def run_block(machine: Machine, block: Block, args: Arguments, node: tree.Node) -> Value:
    event = machine.record("run", "Block" if block.cls else block.name, node, block, args)
    output = output_of(event, args.all())
    event.result = output
    if forward := forward_of(block):
        result = run_forward(machine, block, forward, args, node)
        event.result = _from_run(result, output)
    elif block.added and sum(each is node for each in machine.stack) < _DEEPEST_NESTING:
        last = _run_children(machine, block, args, node)
        event.result = _from_run(last, output) if last.each(Items) else output
    elif block.api.startswith("mxnet.gluon.rnn.") and args.get(1, "states"):
        event.result = pair(output, Items([output], is_exact=False))
    return event.result


def _run_children(machine: Machine, block: Block, args: Arguments, node: tree.Node) -> Value:
    outer = machine.frame
    machine.push(Activation(outer, node, "forward", receiver=block))
    machine.stack.append(node)
    machine.walked[block] += 1
    for child in block.added if machine.walked[block] <= _MOST_CONTAINER_RUNS else ():
        if child.each(Block):
            machine.last_output[block] = machine.call(child, args, node)
            args = Arguments([machine.last_output[block]])
    machine.stack.pop()
    machine.pop_to(outer)
    return machine.last_output.get(block, UNKNOWN)


def _from_run(result: Value, output: Array, depth: int = 0) -> Value:
    """A forward method's `result`, with each array given the sources and device of `output`."""
    if isinstance(result, Items) and depth < 2:
        items = [_from_run(each, output, depth + 1) for each in result.items]
        return Items(items, result.is_exact)
    if isinstance(result, Array):
        origin = result.origin if output.origin and output.origin.frame.forward else output.origin
        return Array(origin, sources_of([result, output]), output.style, output.device)
    if isinstance(result, Unknown) and not result.library:
        return output
    options = result.options()
    return (
        join([_from_run(each, output, depth) for each in options]) if len(options) > 1 else result
    )


def run_forward(
    machine: Machine, block: Block, forward: Function, args: Arguments, node: tree.Node
) -> Value:
    positional = [
        Array(None, each.sources) if isinstance(each, Unknown) and not each.library else each
        for each in args.positional
    ]
    keywords = dict(args.keywords)
    if forward.name == "hybrid_forward":
        positional.insert(0, named(knowledge.F))
        for name, value in block.attributes.items():
            if objects(value, "parameter") and not isinstance(value, Items):
                keywords[name] = Array(value.origin)
    given = Arguments([block, *positional], keywords, args.is_open)
    return enter(machine, forward, given, node, "forward")


def fetch_sample(machine: Machine, feeder: Object, node: tree.Node) -> None:
    """Run what a loader or an iterator runs for each sample, so that its work shows as events."""
    outer = machine.frame
    machine.push(Activation(outer, node, "data", receiver=feeder))
    if feeder.kind == "loader":
        _fetch(machine, feeder.wraps or UNKNOWN, node, set())
    elif feeder.cls and (method := feeder.cls.find("next") or feeder.cls.find("__next__")):
        machine.call(access.bind_method(feeder, method), Arguments([]), node)
    machine.pop_to(outer)


def _fetch(machine: Machine, datasets: Value, node: tree.Node, seen: set[Object]) -> None:
    """Run the item getter and the transform of each data set, the innermost one first."""
    for dataset in datasets.each(Object):
        if dataset in seen:
            continue
        seen.add(dataset)
        if dataset.wraps:
            _fetch(machine, dataset.wraps, node, seen)
        if dataset.cls and (getter := dataset.cls.find("__getitem__")):
            machine.call(access.bind_method(dataset, getter), Arguments([UNKNOWN]), node)
        for transform in access.present(transform_of(dataset) or NONE):
            if not isinstance(transform, Items):
                machine.call(transform, Arguments([Array()], is_open=True), node)


def transform_of(dataset: Object) -> Value | None:
    """What a library's data set applies to each sample as it is fetched."""
    made = dataset.origin
    if made.kind == "method" and made.name in TRANSFORM_DATASET:
        is_eager = constant(made.args.get(1, "lazy")) is False
        return None if is_eager else made.args.get(0, "fn")
    given = None if dataset.cls else made.args.keywords.get("transform")
    return given if given and access.present(given) else None
