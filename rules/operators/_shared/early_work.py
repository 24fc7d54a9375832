"""Whether the code that prepares later samples can run before the code that uses earlier ones."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.aliases import bases_of
from mxlint.analysis.flow.writes import is_immutable
from mxlint.analysis.footprints import Footprint
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loops.iterations import Iteration
from mxlint.analysis.program import Program
from mxlint.analysis.values import UNKNOWN, Value
from mxlint.source import tree

_ANY_ORDER = "may run ahead of the code for earlier samples, and run twice"


def ordering_hazards(
    iteration: Iteration, early: list[tree.Node], late: list[tree.Node]
) -> Iterator[Hazard]:
    """What a fix must assume to run `early` for a whole batch before `late` runs for any sample.

    The early code must have no side effect, and must read nothing that the late code changes.
    """
    program = iteration.program
    ahead, behind = Footprint(program, early), Footprint(program, late)
    for site in ahead.side_effects():
        yield hazard(site, "doubt", _ANY_ORDER)

    text = "changes nothing that later samples are made from"
    attributes = {each.attr for each in ahead.reads if isinstance(each, tree.Attribute)}
    shared = [each for each in ahead.reads if not _is_sample(iteration, each)]
    names = set(map(bindings.variable_of, shared)) - {None}
    objects = _mutable_objects(program, shared)
    # This covers variables shared with called functions. Our caller checks the loop's own.
    for targets, reads in ((behind.rebound, ahead.reads), (behind.assigned, ahead.free_reads)):
        variables = set(map(bindings.binding_of, reads))
        for target in targets:
            if bindings.binding_of(target) in variables:
                yield hazard(target, "doubt", text)
    for site, changed in behind.changes:
        if isinstance(site, tree.Attribute):
            is_read = site.attr in attributes
        else:
            is_named = bindings.variable_of(changed) in names
            is_read = is_named or not objects.isdisjoint(_mutable_objects(program, [changed]))
        if is_read and not _is_sample(iteration, changed):
            yield hazard(site, "doubt", text)
    for call in behind.doing("unknown"):
        handed = [*(each.value for each in call.args), *list(call.func.children())[:1]]
        if not objects.isdisjoint(_mutable_objects(program, handed)):
            yield hazard(call, "doubt", text)
    for call in behind.doing("writes files") if ahead.doing("reads files") else ():
        yield hazard(call, "doubt", text)


def reads_outside(iteration: Iteration, definition: tree.Node) -> list[tree.Name]:
    """The reads, outside the loop, that may see the value of a definition in the loop."""
    reads = paths.references_reached(definition)
    return [read for read in reads if not syntax.contains(iteration.node, read)]


def _is_sample(iteration: Iteration, node: tree.Node) -> bool:
    """Whether this is a variable that holds the sample, or something made from it."""
    definitions = paths.definitions_reaching(node)
    is_augmented = any(isinstance(bindings.parent_of(e), tree.AugAssign) for e in definitions)
    is_inner = all(each in iteration.targets or iteration.holds(each) for each in definitions)
    return bool(definitions) and is_inner and not is_augmented and iteration.varies(node)


def _mutable_objects(program: Program, expressions: list[tree.Node]) -> set[Value]:
    values = bases_of(value for each in expressions for value in program.values_of(each))
    return {each for each in values if each is not UNKNOWN and not is_immutable(each)}
