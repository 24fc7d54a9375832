"""Choose names for the constants and functions that the fixes add, from how they are used."""

from __future__ import annotations

from mxlint.analysis.flow.aliases import rows_of
from mxlint.analysis.flow.bindings import index_of, parent_of
from mxlint.analysis.flow.callees import parameters_for
from mxlint.analysis.nets.losses import is_loss
from mxlint.analysis.program import Program, grouped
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


def names_for(program: Program, constants: list[Invariant]) -> dict[tree.Node, str]:
    """A new name for each constant. No two are alike, because all may be fixed at once."""
    names: dict[tree.Node, str] = {}
    for module, in_file in grouped((each.expression.module, each) for each in constants).items():
        unused = Names.in_file(module, index_of(module).attributes)
        for constant in in_file:
            if constant.expression in names or (constant.assignment and constant.loop):
                continue
            wanted = _wanted_name(program, constant)
            if constant.loop is None:
                wanted = f"_{wanted}" if constant.needs_instance else wanted.upper()
            names[constant.expression] = unused.new(wanted)
    return names


def builder_names(tables: list[InlineTable]) -> dict[tree.Node, str]:
    """A name for each extracted function: `make_mask` if its array is assigned to `mask`."""
    names: dict[tree.Node, str] = {}
    for table in tables:
        statements = [parent_of(table.expression), *reversed(table.statements)]
        assignments = (each for each in statements if isinstance(each, tree.Assign))
        targets = (target for assignment in assignments for target in assignment.targets)
        stem = next((target.id for target in targets if isinstance(target, tree.Name)), "table")
        taken = list(names.values())
        names[table.expression] = Names.in_file(table.expression.module, taken).new(f"make_{stem}")
    return names


def _wanted_name(program: Program, constant: Invariant) -> str:
    if constant.assignment:
        return constant.assignment.targets[0].text
    if isinstance(constant.event.result, Block):
        return "loss_fn"
    if constant.event.short_name in _BY_MAKER:
        return _BY_MAKER[constant.event.short_name]
    match parent_of(constant.expression):
        case tree.BinOp(op=op) | tree.AugAssign(op=op) if op in _BY_OPERATOR:
            return _BY_OPERATOR[op]
        case tree.Compare():
            return "threshold"
        case tree.Subscript(index=index) if index is constant.expression:
            return "indices"
        case tree.Argument() as argument if isinstance(call := parent_of(argument), tree.Call):
            return _parameter(program, argument, call)
    return "table"


def _parameter(program: Program, argument: tree.Argument, call: tree.Call) -> str:
    """Name a constant after the parameter that receives it, if that name says anything."""
    position = call.args.index(argument)
    names = [argument.keyword or ""]
    for followed in program.calls_at(call):
        names += [parameter.name for parameter in parameters_for(argument, call, followed)]
    for row in rows_of(program, call):
        names += row.parameters[position : position + 1]
    blocks = [e.receiver for e in program.events_at(call) if isinstance(e.receiver, Block)]
    names += ["targets" if is_loss(program, block) else "fixed_input" for block in blocks]
    telling = (name for name in names if name.isidentifier() and name not in VAGUE_PARAMETERS)
    is_dot = isinstance(call.func, tree.Attribute) and call.func.attr == "dot"
    return next(telling, "weights" if is_dot else "table")
