from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis.flow import paths
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.loaders.datasets import workers_of, written_option
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Const, Object, Value
from mxlint.codemods.plan import Plan
from mxlint.source import tree


def set_workers(
    plan: Plan, program: Program, loader: Object, count: str, reported: list[Object]
) -> list[Object]:
    """Change an existing `num_workers` to `count`, and return the loaders that this affects.

    A constant or an option's default is changed where it is defined, if every loader that gets it
    is in `reported` (has the same finding). Otherwise the argument is replaced in the call.
    """
    workers, literal = workers_of(loader), _literal_count(loader)
    if not isinstance(workers, Const):
        return [loader]
    argument = written_option(loader, "num_workers")
    is_passed_in = workers.is_default or argument is None or _is_parameter(argument.value)
    sharers = _loaders_by_literal(program)[literal]
    if literal and all(each in reported for each in sharers):
        uses = _other_uses(program, literal, sharers)
        if not uses or (is_passed_in and not any(map(_computes_with, uses))):
            for use in uses:
                plan.assume(use.site, f"{quoted(use.site)} may get the new number of workers")
            plan.replace(literal, count)
            return sharers
        # If only other files use the number, checking the loader's own file changes the literal.
        # Changing the call as well would give two fixes that disagree.
        own_files = (literal.module, loader.origin.node.module)
        is_passed_in = is_passed_in or all(use.site.module not in own_files for use in uses)
    if is_passed_in or argument is None:
        plan.refuse(literal or loader.origin.node, "other code uses this number of workers too")
    if not isinstance(argument.value, tree.Name | tree.Attribute | tree.Constant):
        plan.assume(argument, f"{quoted(argument.value)} has no side effect")
    plan.replace(argument.value, count)
    return [loader]


def _is_parameter(node: tree.Node) -> bool:
    return any(isinstance(each, tree.Parameter) for each in paths.definitions_reaching(node))


def _computes_with(use: Use) -> bool:
    """Whether the use needs the number itself, unlike printing it or passing on all options."""
    return not use.is_held and use.kind not in ("format", "unknown")


def _literal_count(loader: Object) -> tree.Node | None:
    """The literal behind `num_workers`: in the call, in a constant or as an option's default."""
    workers = workers_of(loader)
    if isinstance(workers, Const) and isinstance(workers.node, tree.Constant):
        return workers.node if workers.node.value == workers.value else None
    return None


@once_per_program
def _loaders_by_literal(program: Program) -> dict[tree.Node | None, list[Object]]:
    return grouped((_literal_count(loader), loader) for loader in program.of_kind("loader"))


def _other_uses(program: Program, literal: tree.Node, loaders: list[Object]) -> list[Use]:
    """All uses of the literal's number, except as the `num_workers` of these loaders."""
    uses: list[Use] = []
    for use in uses_of(program, literal):
        is_option = use.name in ("add_argument", "set_defaults")
        uses += _uses_of_option(program, literal) if is_option else [use]
    builds = {loader.origin.node for loader in loaders}
    return [use for use in uses if use.site not in builds or _is_given_twice(program, use, literal)]


def _uses_of_option(program: Program, default: tree.Node) -> Iterator[Use]:
    """The uses of the command-line option with this default, and of the `args` that holds it."""
    for parsing in program.find("method", "parse_args", "parse_known_args"):
        for options in (each for each in parsing.result.contents() if isinstance(each, Object)):
            names = [name for name, value in options.attributes.items() if _is_from(value, default)]
            for use in uses_of(program, parsing.node) if names else ():
                if use.kind not in ("attribute", "store"):
                    yield use._replace(is_held=True)
                elif use.name in names:
                    yield from uses_of(program, use.site) if use.kind == "attribute" else [use]


def _is_from(value: Value, literal: tree.Node) -> bool:
    return any(option.node is literal for option in value.each(Const))


def _is_given_twice(program: Program, use: Use, literal: tree.Node) -> bool:
    """Whether one call gets the number twice, as in `DataLoader(data, n, num_workers=n)`."""
    calls = program.events_at(use.site)
    return sum(_is_from(value, literal) for call in calls for value in call.args.all()) > len(calls)
