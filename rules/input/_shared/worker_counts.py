"""Where a loader's number of workers is written, and what else depends on that number."""

from __future__ import annotations

from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.loaders.datasets import workers_of
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Const, Object, Value
from mxlint.source import tree


def source_of(loader: Object) -> tree.Node | None:
    """The literal that gives the number, in the call, in a constant or as an option's default."""
    workers = workers_of(loader)
    if isinstance(workers, Const) and isinstance(workers.node, tree.Constant):
        return workers.node if workers.node.value == workers.value else None
    return None


@once_per_program
def loaders_by_source(program: Program) -> dict[tree.Node | None, list[Object]]:
    return grouped((source_of(each), each) for each in program.of_kind("loader"))


def other_uses(program: Program, source: tree.Node, loaders: list[Object]) -> list[Use]:
    """All uses of the literal's number, but as these loaders' `num_workers`."""
    found = []
    for use in uses_of(program, source):
        if use.name in ("add_argument", "set_defaults"):
            found += _uses_of_option(program, source)
        else:
            found.append(use)
    builds = {each.origin.node for each in loaders}
    return [e for e in found if not (e.site in builds and _is_worker_count(program, e, source))]


def _uses_of_option(program: Program, source: tree.Node) -> list[Use]:
    found: list[Use] = []
    for parsing in program.find("method", "parse_args", "parse_known_args"):
        for options in (each for each in parsing.result.contents() if isinstance(each, Object)):
            names = [name for name, e in options.attributes.items() if _is_from(e, source)]
            for use in uses_of(program, parsing.node) if names else ():
                if use.kind not in ("attribute", "store"):
                    found.append(use._replace(is_held=True))
                elif use.name in names:
                    found += uses_of(program, use.site) if use.kind == "attribute" else [use]
    return found


def _is_from(value: Value, source: tree.Node) -> bool:
    return any(each.node is source for each in value.each(Const))


def _is_worker_count(program: Program, use: Use, source: tree.Node) -> bool:
    """A number that is also the batch size arrives at the same call twice."""
    given = (value for each in program.events_at(use.site) for value in each.args.all())
    return sum(_is_from(each, source) for each in given) <= len(program.events_at(use.site))
