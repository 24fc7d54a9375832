"""Whether any code but a recurrent cell itself depends on the shape of the cell's states."""

from __future__ import annotations

from collections.abc import Iterable

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.flow.uses import Use, uses_of, uses_of_elements
from mxlint.analysis.graphs.nets import holders
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Block, Const, Value
from mxlint.source import tree

_KEEP_STATES = knowledge.MOVES | {"detach", "copy", "astype"}


def state_argument(use: Use) -> tree.Argument | None:
    if use.kind == "call":
        return syntax.argument(use.site, 1, "states")
    return syntax.argument(use.site, 2, "begin_state") if use.name == "unroll" else None


def are_states_opaque(program: Program, cell: Block, uses: list[Use]) -> bool:
    """Whether the states only go from the cell back to it, perhaps detached or moved."""
    nets = holders(program, cell)
    for use in uses:
        given = state_argument(use)
        if given and isinstance(given.value, tree.Collection):
            return False
        if given and not _come_from(program.values_of(given.value), nets):
            return False
        if use.name == "begin_state":
            found = uses_of_elements(program, use.site)
        elif use.kind == "call" or use.name == "unroll":
            found = uses_of_elements(program, use.site, 1, None)
        else:
            continue
        if not _only_pass_on(program, found, {each.site for each in uses}):
            return False
    return True


def _come_from(values: Iterable[Value], nets: list[Block]) -> bool:
    pending = [each for value in values for each in value.contents()]
    for value in pending:
        made = value.origin
        if isinstance(value, Array) and value.alternatives:
            pending += [each for each in value.alternatives if each not in pending]
        elif made and made.name in _KEEP_STATES:
            pending += [each for each in made.receiver.contents() if each not in pending]
        elif not isinstance(value, Const) and not (made and made.receiver in nets):
            return False
    return True


def _only_pass_on(program: Program, found: list[Use], own: set[tree.Node]) -> bool:
    pending = list(found)
    for use in pending:
        if use.kind == "method" and use.name in _KEEP_STATES:
            pending += [each for each in uses_of(program, use.site) if each not in pending]
        elif use.site in own or (use.kind == "input" and program.calls_at(use.site)):
            continue
        elif use.name not in ("builtins.isinstance", "context") and use.kind != "identity":
            return False
    return True
