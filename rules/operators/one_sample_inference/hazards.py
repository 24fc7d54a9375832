"""What may go wrong when samples are prepared before earlier ones are finished."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.footprints import Footprint
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loaders.datasets import sample_functions
from mxlint.analysis.loaders.draws import draws_of
from mxlint.analysis.loops.heat import feeders
from mxlint.analysis.loops.iterations import Step
from mxlint.analysis.program import Program
from mxlint.analysis.values import Function
from mxlint.source import tree


def lazy_sources(program: Program, loop: Loop) -> list[tree.Node]:
    """The generators and transforms that run whenever the loop takes its next item."""
    found: list[tree.Node] = [e for each in feeders(loop) for e in sample_functions(program, each)]
    pending = [loop.node.iter] if isinstance(loop.node, tree.For | tree.Generator) else []
    for node in pending:
        called = (each.function.node for each in program.calls_at(node))
        found += [each for each in called if getattr(each, "is_generator", False)]
        if isinstance(node, tree.Comprehension) and node.kind == "generator":
            found.append(node)
        elif isinstance(node, tree.Call) and bindings.is_builtin(node.func, "map", "filter"):
            given = program.values_of(node.args[0].value) if node.args else []
            found += [each.node for each in given if isinstance(each, Function)]
        wrapped = [each.value for each in node.args] if isinstance(node, tree.Call) else []
        pending += [each for each in (*wrapped, *origins_of(program, node)) if each not in pending]
    return found


def drawing_loaders(program: Program, loop: Loop) -> Iterator[Hazard]:
    for loader in feeders(loop):
        if loader.kind == "loader" and draws_of(program, loader) != "none":
            yield hazard(loader.origin, "doubt", "may draw its random numbers ahead of the loop")


def crash_hazards(steps: list[Step], early: list[tree.Node]) -> Iterator[Hazard]:
    """When a sample fails, the rest of the loop's code has not run for it, not even in part."""
    for iteration, call in steps:
        first = iteration.body[: iteration.body.index(iteration.statement_of(call))]
        delayed = Footprint(iteration.program, [each for each in first if each not in early])
        for site in delayed.doing("output", "writes files", "unknown"):
            yield hazard(site, "doubt", "need not run for a sample that then fails")
    loop = steps[0].iteration.node
    if any(isinstance(each, tree.Try) for each in bindings.enclosing(loop)):
        targets = filter(bindings.is_target, syntax.walk([loop]))
        reads = (read for each in targets for read in paths.references_reached(each))
        for read in (each for each in reads if _is_in_handler(each, loop)):
            yield hazard(read, "doubt", "may be an earlier sample's when a later one fails")


def _is_in_handler(node: tree.Node, loop: tree.Node) -> bool:
    around = (each for each in bindings.enclosing(loop) if isinstance(each, tree.Try))
    handlers = (part for each in around for part in (*each.handlers, *each.finalbody))
    return any(syntax.contains(each, node) for each in handlers)
