"""Change how many workers a loader has."""

from __future__ import annotations

from mxlint.analysis.flow import paths
from mxlint.analysis.flow.uses import Use
from mxlint.analysis.loaders.datasets import workers_of, written_option
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Const, Object
from mxlint.codemods.plan import Plan
from mxlint.source import tree

from .worker_counts import loaders_by_source, other_uses, source_of


def set_workers(
    plan: Plan, program: Program, loader: Object, count: str, alike: list[Object]
) -> list[Object]:
    """Change a number that is given, at its source if possible. Gives the loaders concerned."""
    workers, source = workers_of(loader), source_of(loader)
    if not isinstance(workers, Const):
        return [loader]
    argument = written_option(loader, "num_workers")
    is_passed_in = workers.is_default or argument is None or _is_parameter(argument.value)
    served = loaders_by_source(program)[source]
    if source and all(each in alike for each in served):
        uses = other_uses(program, source, served)
        if not uses or (is_passed_in and not any(map(_computes_with, uses))):
            for use in uses:
                plan.assume(use.site, f"{quoted(use.site)} may get the new number of workers")
            plan.replace(source, count)
            return served
        # The loader's own file is a program too, and its fix would change the number at its source.
        homes = (source.module, loader.origin.node.module)
        is_passed_in |= all(each.site.module not in homes for each in uses)
    if is_passed_in or argument is None:
        plan.refuse(source or loader.origin.node, "other code uses this number of workers too")
    if not isinstance(argument.value, tree.Name | tree.Attribute | tree.Constant):
        plan.assume(argument, f"{quoted(argument.value)} has no side effect")
    plan.replace(argument.value, count)
    return [loader]


def _is_parameter(node: tree.Node) -> bool:
    return any(isinstance(each, tree.Parameter) for each in paths.definitions_reaching(node))


def _computes_with(use: Use) -> bool:
    return not use.is_held and use.kind not in ("format", "unknown")
