"""Whether the code that prepares later samples can run before the code that uses earlier ones."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.aliases import bases_of
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.flow.writes import is_immutable
from mxlint.analysis.footprints import Footprint
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.heat import feeders
from mxlint.analysis.input.datasets import sample_functions
from mxlint.analysis.input.forking import draws_of
from mxlint.analysis.operators.iterations import Iteration, Step
from mxlint.analysis.program import Program
from mxlint.analysis.values import UNKNOWN, Function, Value
from mxlint.source import tree

_ANY_ORDER = "may run ahead of the code for earlier samples, and run twice"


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


def ordering_hazards(
    iteration: Iteration, early: list[tree.Node], late: list[tree.Node]
) -> Iterator[Hazard]:
    """The early code must have no effect, and must read nothing that the late code changes."""
    program = iteration.program
    ahead, behind = Footprint(program, early), Footprint(program, late)
    effects = ahead.doing("writes files", "output", "draws", "unknown")
    for site in (*effects, *(site for site, _ in ahead.changes), *ahead.rebound):
        yield hazard(site, "doubt", _ANY_ORDER)

    text = "changes nothing that later samples are made from"
    attributes = {each.attr for each in ahead.reads if isinstance(each, tree.Attribute)}
    shared = [each for each in ahead.reads if not _is_sample(iteration, each)]
    names, objects = set(map(bindings.variable_of, shared)) - {None}, _objects(program, shared)
    # The caller sees for itself which variables the two parts share without a function between.
    for targets, reads in ((behind.rebound, ahead.reads), (behind.assigned, ahead.free_reads)):
        variables = set(map(bindings.binding_of, reads))
        yield from (
            hazard(e, "doubt", text) for e in targets if bindings.binding_of(e) in variables
        )
    for site, changed in behind.changes:
        if isinstance(site, tree.Attribute):
            is_read = site.attr in attributes
        else:
            is_named = bindings.variable_of(changed) in names
            is_read = is_named or not objects.isdisjoint(_objects(program, [changed]))
        if is_read and not _is_sample(iteration, changed):
            yield hazard(site, "doubt", text)
    for call in behind.doing("unknown"):
        handed = [*(each.value for each in call.args), *list(call.func.children())[:1]]
        if not objects.isdisjoint(_objects(program, handed)):
            yield hazard(call, "doubt", text)
    for call in behind.doing("writes files") if ahead.doing("reads files") else ():
        yield hazard(call, "doubt", text)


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


def _is_sample(iteration: Iteration, node: tree.Node) -> bool:
    """Whether this is a variable that holds the sample, or something made from it."""
    definitions = paths.definitions_reaching(node) if isinstance(node, tree.Name) else []
    is_augmented = any(isinstance(bindings.parent_of(e), tree.AugAssign) for e in definitions)
    is_inner = all(each in iteration.targets or iteration.holds(each) for each in definitions)
    return bool(definitions) and is_inner and not is_augmented and iteration.varies(node)


def _objects(program: Program, expressions: list[tree.Node]) -> set[Value]:
    values = bases_of(value for each in expressions for value in program.values_of(each))
    return {each for each in values if each is not UNKNOWN and not is_immutable(each)}
