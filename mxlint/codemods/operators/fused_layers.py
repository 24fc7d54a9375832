"""Replace a stock cell by the fused layer, and adapt every use of it."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import arrays, bindings, paths
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.operators.cell_states import are_states_opaque, state_argument
from mxlint.analysis.operators.recurrences import (
    cell_kind,
    is_fused,
    layout_of,
    stepped_recurrences,
)
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Block, Const, Items, Value
from mxlint.codemods import edits
from mxlint.codemods.operators.fused_constructors import replace_constructor
from mxlint.codemods.operators.time_steps import (
    FusedCall,
    as_list,
    is_read,
    last_step,
    run_whole_sequence,
)
from mxlint.codemods.operators.writing import symbolic_namespace
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge import training
from mxlint.source import tree

_ON_ANY_BLOCK = ("initialize", "hybridize", "collect_params", "name_scope", "cast")


@planner("use the fused recurrent layer")
def fuse(plan: Plan, program: Program, cell: Value, call: tree.Node) -> None:
    if not isinstance(cell, Block):
        plan.refuse(call, "`FusedRNNCell` draws and stores its weights in another way")
    made = cell.origin.node
    if is_fused(cell):
        plan.require(layout_of(cell) == "TNC", made, "its time axis is not the first")
        plan.assume(call, "all steps have one shape")
        run_whole_sequence(plan, stepped_recurrences(program)[call], FusedCall(True, True))
        return
    plan.assume(
        made, "checkpoints of the cell need not load: the layer's parameters have other names"
    )
    uses = [each for each in uses_of(program, made) if not each.is_held or each.kind != "input"]
    is_opaque = are_states_opaque(program, cell, uses)
    is_single = cell_kind(cell) in training.FUSED_LAYERS
    plan.require(is_opaque or is_single, made, "other code uses the states of this stack")
    runs = [each for each in uses if each.kind == "call" or each.name == "unroll"]
    is_batch_first = all(_is_merged_batch_first(program, each) for each in runs)
    replace_constructor(plan, program, cell, uses, is_batch_first)
    style = FusedCall(is_opaque)
    for use in uses:
        if use.kind == "method" and use.name == "unroll":
            _replace_unroll(plan, program, use, style, is_batch_first)
        elif use.kind == "call" and use.site in stepped_recurrences(program):
            run_whole_sequence(plan, stepped_recurrences(program)[use.site], style)
        elif use.kind == "call":
            _replace_single_step(plan, use, style)
        else:
            _adapt(plan, use, is_opaque)


def _adapt(plan: Plan, use: Use, is_opaque: bool) -> None:
    statement = bindings.parent_of(use.site)
    if use.kind == "unknown" or use.is_held:
        plan.assume(use.site, f"{quoted(use.site)} does not use the cell as a cell")
    elif use.name == "begin_state" and not is_opaque:
        plan.replace(use.site, f"[each.squeeze(axis=0) for each in {use.site.text}]")
    elif use.name == "reset" and isinstance(statement, tree.Expr):
        plan.delete(statement)
    elif use.kind == "method" and use.name in (*training.LOADS, "save_parameters", "save_params"):
        pass
    elif use.kind != "child" and use.name not in (*_ON_ANY_BLOCK, "begin_state", "add"):
        plan.refuse(use.site, f"{quoted(use.site)} needs the cell")


def _layout(program: Program, call: tree.Node) -> object:
    given = syntax.argument(call, 3, "layout")
    return arrays.literal(program, given) if given else "NTC"


def _is_merged(program: Program, call: tree.Node) -> object:
    given = syntax.argument(call, 4, "merge_outputs")
    return arrays.literal(program, given) if given else None


def _takes_list(program: Program, call: tree.Node) -> bool:
    given = syntax.argument(call, 1, "inputs")
    return any(isinstance(e, Items) for e in (program.values_of(given.value) if given else ()))


def _is_merged_batch_first(program: Program, use: Use) -> bool:
    is_whole = _is_merged(program, use.site) is True and not _takes_list(program, use.site)
    return use.name == "unroll" and is_whole and _layout(program, use.site) == "NTC"


def _replace_unroll(
    plan: Plan, program: Program, use: Use, style: FusedCall, is_batch_first: bool
) -> None:
    call, length = use.site, syntax.argument(use.site, 0, "length")
    given, layout, is_merged = (
        syntax.argument(call, 1, "inputs"),
        _layout(program, call),
        _is_merged(program, call),
    )
    is_plain = isinstance(call, tree.Call) and not any(each.star for each in call.args)
    is_plain = is_plain and not syntax.argument(call, 5, "valid_length")
    if not given or not length or not is_plain or ... in (layout, is_merged):
        plan.refuse(call, "the fused layer cannot be given these arguments")
    swap = ".swapaxes(0, 1)" if layout == "NTC" and not is_batch_first else ""
    inputs = edits.as_operand(given.value) + swap if swap else given.value.text
    if _takes_list(program, call):
        inputs = style.stack(plan, given.value, given.value.text)
    state = state_argument(use)
    values = program.values_of(state.value) if state else []
    if state and any(isinstance(each, Const) for each in values):
        plan.require(isinstance(state.value, tree.Constant), state, "this is None at times")
        state = None
    layer, outer = edits.as_operand(use.node), bindings.parent_of(call)
    states = f", {style.state_in(state.value)}" if state else ""
    after = swap if is_merged else ""
    match outer:
        case tree.Subscript(index=tree.Constant(value=0)):
            code = f"{layer}({inputs}{states}){'[0]' if state else ''}{after}"
            plan.replace(
                outer, code if is_merged else style.steps(plan, call, code, length.value.text)
            )
        case tree.Assign(targets=[tree.Collection(items=[outputs, last])]):
            is_wanted = is_read(last)
            if is_wanted and not state and (hidden := _last_output(program, use, last)):
                plan.require(not is_read(outputs), call, "its outputs and states are both needed")
                final = last_step(f"{layer}({inputs})", axis=int(is_batch_first))
                plan.replace(outer, f"{hidden.text} = {f'[{final}]' if hidden is last else final}")
                return
            lines = [f"{outputs.text} = {outputs.text}{after}"] if after else []
            if not is_merged:
                lines += as_list(plan, program, outputs, style, length.value.text)
            if is_wanted and not state:
                axis = 0 if layout == "NTC" else 1
                states = f", {style.first_state(plan, layer, given.value, axis)}"
            if is_wanted or state:
                plan.replace(call, f"{layer}({inputs}{states})")
                lines += style.state_out(last) if is_wanted else []
            else:
                plan.replace(outer, f"{outputs.text} = {layer}({inputs})")
            if lines:
                plan.insert_after(outer, lines)
        case _:
            is_same = state and is_merged and not after and style.is_opaque
            plan.require(is_same, call, "its outputs and states are not taken apart here")
            plan.replace(call, f"{layer}({inputs}{states})")


def _last_output(program: Program, use: Use, states: tree.Node) -> tree.Node | None:
    """The target for the first state, if only that is read: it is also the last step's output.

    A graph has no batch size to make first states from, and gets no last ones without those.
    """
    is_single = all(cell_kind(e) in training.FUSED_LAYERS for e in program.values_of(use.node))
    if not is_single or not symbolic_namespace(use.site):
        return None
    if isinstance(states, tree.Collection):
        return None if any(map(is_read, states.items[1:])) else states.items[0]
    picks = (
        getattr(bindings.parent_of(e), "index", None) for e in paths.references_reached(states)
    )
    return states if all(arrays.literal(program, each) == 0 for each in picks) else None


def _replace_single_step(plan: Plan, use: Use, style: FusedCall) -> None:
    """A step that needs the one before it, as in sampling, is a sequence of length 1."""
    given, state = syntax.argument(use.site, 0, "inputs"), state_argument(use)
    match bindings.parent_of(use.site):
        case tree.Assign(targets=[tree.Collection(items=[output, last])]) as whole if (
            given and state
        ):
            plan.replace(given.value, style.with_time_axis(given.value))
            plan.replace(state.value, style.state_in(state.value))
            lines = [f"{output.text} = {output.text}.squeeze(axis=0)", *style.state_out(last)]
            plan.insert_after(whole, lines)
        case _:
            plan.refuse(use.site, "its output and states are not taken apart here")
