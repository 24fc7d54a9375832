"""What may go wrong when samples are batched, and so prepared before earlier ones are finished."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.arrays.operations import literal, operation_at
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.footprints import Footprint
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loaders.datasets import sample_functions, written_batch_size
from mxlint.analysis.loaders.draws import draws_of
from mxlint.analysis.loops.heat import feeders
from mxlint.analysis.loops.iterations import Step
from mxlint.analysis.nets.training import events_of_run
from mxlint.analysis.program import Program
from mxlint.analysis.values import Function
from mxlint.source import tree

from .._shared.options import is_certain
from .detect import SingleSamples


def lazy_sources(program: Program, loop: Loop) -> list[tree.Node]:
    """The generators and transforms that run whenever the loop takes its next item."""
    found: list[tree.Node] = [e for each in feeders(loop) for e in sample_functions(program, each)]
    pending = [loop.node.iter] if isinstance(loop.node, tree.For | tree.Generator) else []
    for node in pending:
        for function in (call.function.node for call in program.calls_at(node)):
            if isinstance(function, tree.FunctionDef) and function.is_generator:
                found.append(function)
        if isinstance(node, tree.Comprehension) and node.kind == "generator":
            found.append(node)
        elif isinstance(node, tree.Call) and bindings.is_builtin(node.func, "map", "filter"):
            given = program.values_of(node.args[0].value) if node.args else []
            found += [each.node for each in given if isinstance(each, Function)]
        wrapped = [each.value for each in node.args] if isinstance(node, tree.Call) else []
        pending += [each for each in (*wrapped, *origins_of(program, node)) if each not in pending]
    return found


def drawing_loaders(program: Program, loop: Loop) -> Iterator[Hazard]:
    """An assumption for each loader with random transforms, which will now draw a batch ahead."""
    for loader in feeders(loop):
        if loader.kind == "loader" and draws_of(program, loader) != "none":
            yield hazard(loader.origin, "doubt", "may draw its random numbers ahead of the loop")


def crash_hazards(steps: list[Step], early: list[tree.Node]) -> Iterator[Hazard]:
    """What must hold if a sample fails: some code that ran before the net now runs after it."""
    for iteration, call in steps:
        first = iteration.body[: iteration.body.index(iteration.statement_of(call))]
        delayed = Footprint(iteration.program, [each for each in first if each not in early])
        for site in delayed.doing("output", "writes files", "unknown"):
            yield hazard(site, "doubt", "need not run for a sample that then fails")
    loop = steps[0].iteration.node
    tries = [outer for outer in bindings.enclosing(loop) if isinstance(outer, tree.Try)]
    handlers = [part for outer in tries for part in (*outer.handlers, *outer.finalbody)]
    for target in filter(bindings.is_target, syntax.walk([loop] if handlers else [])):
        for read in paths.references_reached(target):
            if syntax.is_within(handlers, read):
                yield hazard(read, "doubt", "may be an earlier sample's when a later one fails")


def mixes_samples(program: Program, found: SingleSamples) -> Iterator[Hazard]:
    """Obstacles: the places in the net's own code that only work for a batch of one sample."""
    for event in events_of_run(program, found.run):
        if event.kind == "sync":
            yield hazard(event, "silent", "reads a value in the net, which may be one sample's")
        elif event.short_name == "reshape" and arrays.shape_of(program, event.node)[:1] == (1,):
            yield hazard(event, "silent", "gives the net's data a batch size of 1")


def optional_batch_sizes(
    program: Program, found: SingleSamples, code: list[tree.Node]
) -> Iterator[Hazard]:
    """Obstacles: the batch sizes that are 1 by default, but that an option can change."""
    given = [size.value for size in map(written_batch_size, feeders(found.loop)) if size]
    for node in syntax.walk(code):
        operation = operation_at(program, node)
        if operation and operation.name == "reshape" and operation.options:
            shape = operation.options[0].value
            given += shape.items[:1] if isinstance(shape, tree.Collection) else [shape]
    for size in given:
        if literal(program, size) == 1 and not is_certain(program, size):
            yield hazard(size, "silent", "need not be 1")
