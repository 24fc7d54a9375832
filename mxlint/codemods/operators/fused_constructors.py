"""Write the constructor of the fused layer that stands for a cell, or for a stack of cells."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import arrays, bindings
from mxlint.analysis.flow.uses import Use
from mxlint.analysis.operators.recurrences import cell_kind
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.codemods.plan import Plan
from mxlint.knowledge import training
from mxlint.source import tree


def replace_constructor(
    plan: Plan, program: Program, cell: Block, uses: list[Use], is_batch_first: bool
) -> None:
    made, kind = cell.origin.node, cell_kind(cell)
    options = ['layout="NTC"'] if is_batch_first else []
    first: tree.Node = made
    if kind == "BidirectionalCell":
        parts = [each.value for each in getattr(made, "args", ())]
        plan.require(len(parts) == 2, made, "this cell has options of its own")
        first = _require_alike(plan, program, parts)
        options.append("bidirectional=True")
    elif kind in training.CELL_STACKS:
        first = _take_out_additions(plan, program, made, uses, options)
    kind = _kind_at(program, first)
    if not isinstance(first, tree.Call) or kind not in training.FUSED_LAYERS:
        plan.refuse(first, "the cell is built elsewhere")
    arguments = []
    for position, each in enumerate(first.args):
        is_shared = (each.keyword or position == 0) and each.keyword != "params" and not each.star
        plan.require(is_shared, each, "the fused layer does not take this argument")
        if each.keyword == "input_size" and first is not made:
            arguments += _first_input_size(each)
        elif each.keyword != "activation" or kind == "RNNCell":
            arguments += [each.text] if each.keyword != "prefix" or first is made else []
    if kind == "RNNCell" and not syntax.argument(first, None, "activation"):
        options.append('activation="tanh"')
    layer = training.FUSED_LAYERS[kind]
    if isinstance(first.func, tree.Attribute) and first.func.attr == kind:
        name = f"{first.func.value.text}.{layer}"
    else:
        name = plan.spell(made, f"mxnet.gluon.rnn.{layer}")
    plan.replace(made, f"{name}({', '.join(arguments + options)})")


def _kind_at(program: Program, node: tree.Node) -> str:
    kinds = {cell_kind(each) for each in program.values_of(node)}
    return kinds.pop() if len(kinds) == 1 and isinstance(node, tree.Call) else ""


def _require_alike(plan: Plan, program: Program, cells: list[tree.Node]) -> tree.Node:
    """The first of cells that differ in nothing but their input size."""

    def options(cell: tree.Node) -> object:
        given = (e for e in getattr(cell, "args", ()) if e.keyword not in ("input_size", "prefix"))
        meanings = [bindings.variable_of(e.value) or arrays.literal(program, e) for e in given]
        return None if ... in meanings else (_kind_at(program, cell), meanings)

    for each in cells[1:]:
        is_alike = options(each) and options(each) == options(cells[0])
        plan.require(is_alike, each, "the cells of one fused layer must be alike")
    return cells[0]


def _first_input_size(argument: tree.Argument) -> list[str]:
    """In a loop over the layers, it is commonly `a if i == 0 else b`."""
    if not isinstance(bindings.parent_of(syntax.statement_of(argument)), tree.For):
        return [argument.text]
    match argument.value:
        case tree.IfExp(test=tree.Compare(ops=["=="], comparators=[tree.Constant(value=0)])):
            return [f"input_size={argument.value.body.text}"]
    return []


def _take_out_additions(
    plan: Plan, program: Program, made: tree.Node, uses: list[Use], options: list[str]
) -> tree.Node:
    """Remove the calls of `add`, note what they amount to, and give the first cell."""
    calls = sorted((each.site for each in uses if each.name == "add"), key=lambda each: each.start)
    statements = [syntax.statement_of(each) for each in calls]
    added = [getattr(syntax.argument(each, 0, "cell"), "value", each) for each in calls]
    cells = [each for each in added if _kind_at(program, each) != "DropoutCell"]
    plan.require(cells, made, "the cells are added elsewhere")
    block = syntax.placements(made)[0][1]
    loop = bindings.parent_of(statements[0])
    if isinstance(loop, tree.For) and loop.body == statements and len(added) == 1:
        counted = arrays.range_of(program, loop.iter)
        if not counted or len(counted.args) != 1:
            plan.refuse(loop, "the number of layers is not plain to see")
        count, statements = counted.args[0].text, [loop]
        for given in getattr(cells[0], "args", ()):
            reads = [] if given.keyword in ("input_size", "prefix") else syntax.walk([given])
            is_varying = any(
                bindings.binding_of(e) is bindings.binding_of(loop.target) for e in reads
            )
            plan.require(not is_varying, given, "the cells of one fused layer must be alike")
    else:
        count = str(len(cells))
    scope = bindings.parent_of(statements[0])
    if isinstance(scope, tree.With) and scope in block and scope.body == statements:
        statements = [scope]
    for each in statements:
        plan.require(each in block, each, "this cell is added under a condition, or elsewhere")
        plan.delete(each)
    options.append(f"num_layers={count}")
    if dropouts := [each for each in added if each not in cells]:
        plan.require(added[::2] == cells and len(added) % 2, dropouts[-1], _ONLY_BETWEEN)
        rate = syntax.argument(_require_alike(plan, program, dropouts), 0, "rate")
        options += [f"dropout={rate.value.text}"] if rate else []
        plan.assume(dropouts[0], "other, equally random, dropout masks will do")
    plan.assume(made, "a seed may give the layers other initial weights")
    return _require_alike(plan, program, cells)


_ONLY_BETWEEN = "the fused layer has dropout between all its layers, and nowhere else"
