"""Name a constant after the part that it plays."""

from __future__ import annotations

from collections import Counter

from mxlint.analysis import syntax
from mxlint.analysis.flow.aliases import rows_of
from mxlint.analysis.flow.bindings import index_of, parent_of
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.nets.losses import is_loss
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.codemods.names import Names
from mxlint.knowledge.arrays import VAGUE_PARAMETERS
from mxlint.source import tree

from .detect import Invariant
from .inline_tables import InlineTable

_BY_MAKER = {
    "zeros": "all_zeros",
    "ones": "all_ones",
    "eye": "identity",
    "arange": "positions",
    "linspace": "grid",
}
_BY_OPERATOR = {"+": "shift", "-": "offset", "*": "scale", "/": "divisor", "**": "exponent"}


def names_for(program: Program, found: list[Invariant]) -> dict[tree.Node, str]:
    """A new name for each constant; no two alike, as all may be fixed in one pass."""
    names: dict[tree.Node, str] = {}
    counts: Counter[tuple[tree.Module, str]] = Counter()
    for made in found:
        module = made.expression.module
        if made.expression in names or (made.assignment and made.loop):
            continue
        wanted = made.assignment.targets[0].text if made.assignment else _role(program, made)
        if made.loop is None:
            wanted = f"_{wanted}" if made.needs_instance else wanted.upper()
        while made.expression not in names:
            counts[module, wanted] += 1
            number = counts[module, wanted]
            name = wanted if number == 1 else f"{wanted}_{number}"
            if Names.in_file(module).is_free(name) and name not in index_of(module).attributes:
                names[made.expression] = name
    return names


def builder_names(tables: list[InlineTable]) -> dict[tree.Node, str]:
    """A name for each function that is extracted, after the variable that gets or feeds it."""
    names: dict[tree.Node, str] = {}
    for table in tables:
        statements = [syntax.statement_of(table.expression), *reversed(table.statements)]
        own = [e for e in statements if getattr(e, "value", None) is table.expression]
        targets = (
            t for e in (*own, *statements[1:]) if isinstance(e, tree.Assign) for t in e.targets
        )
        stem = next((each.id for each in targets if isinstance(each, tree.Name)), "table")
        taken = list(names.values())
        names[table.expression] = Names.in_file(table.expression.module, taken).new(f"make_{stem}")
    return names


def _role(program: Program, made: Invariant) -> str:
    if isinstance(made.event.result, Block):
        return "loss_fn"
    if made.event.short_name in _BY_MAKER:
        return _BY_MAKER[made.event.short_name]
    match parent_of(made.expression):
        case tree.BinOp(op=op) | tree.AugAssign(op=op) if op in _BY_OPERATOR:
            return _BY_OPERATOR[op]
        case tree.Compare():
            return "threshold"
        case tree.Subscript(index=index) if index is made.expression:
            return "indices"
        case tree.Argument() as argument if isinstance(call := parent_of(argument), tree.Call):
            return _parameter(program, argument, call)
    return "table"


def _parameter(program: Program, argument: tree.Argument, call: tree.Call) -> str:
    position = call.args.index(argument)
    names = [argument.keyword or ""]
    names += [
        e.name for each in program.calls_at(call) for e in parameters_for(argument, call, each)
    ]
    names += [e for row in rows_of(program, call) for e in row.parameters[position : position + 1]]
    blocks = [e.receiver for e in program.events_at(call) if isinstance(e.receiver, Block)]
    names += ["targets" if is_loss(program, each) else "fixed_input" for each in blocks]
    telling = (each for each in names if each.isidentifier() and each not in VAGUE_PARAMETERS)
    return next(telling, "weights" if getattr(call.func, "attr", "") == "dot" else "table")
