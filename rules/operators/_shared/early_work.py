"""Whether the code that prepares later samples can run before the code that uses earlier ones."""

from __future__ import annotations

from collections.abc import Iterator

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


def _is_sample(iteration: Iteration, node: tree.Node) -> bool:
    """Whether this is a variable that holds the sample, or something made from it."""
    definitions = paths.definitions_reaching(node) if isinstance(node, tree.Name) else []
    is_augmented = any(isinstance(bindings.parent_of(e), tree.AugAssign) for e in definitions)
    is_inner = all(each in iteration.targets or iteration.holds(each) for each in definitions)
    return bool(definitions) and is_inner and not is_augmented and iteration.varies(node)


def _objects(program: Program, expressions: list[tree.Node]) -> set[Value]:
    values = bases_of(value for each in expressions for value in program.values_of(each))
    return {each for each in values if each is not UNKNOWN and not is_immutable(each)}
