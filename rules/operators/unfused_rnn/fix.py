"""Run a whole sequence through one RNN operator. The cell, and so its checkpoints, stay as is."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal
from mxlint.analysis.nets.unrolling import layout_of
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Block, Value
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge import training
from mxlint.source import tree

from .._shared.options import is_certain
from .._shared.places import symbolic_namespace
from .detect import Stepping, cell_kind, is_fused, stepped_recurrences
from .templates import define_unroll
from .time_steps import run_whole_sequence

_OTHER_MASKS = "other, equally random, dropout masks will do"


@planner("run the sequence in one RNN operator")
def fuse(plan: Plan, program: Program, cell: Value, call: tree.Node) -> None:
    if not isinstance(cell, Block) or not isinstance(call, tree.Call):
        plan.refuse(call, "`FusedRNNCell` draws and stores its weights in another way")
    stepping = stepped_recurrences(program).get(call)
    # On arrays the helper checks the shapes. A graph has none to check.
    if symbolic_namespace(call) or (stepping and (is_fused(cell) or not _is_plain(stepping))):
        plan.assume_until_run(call, "the operator gives the same for the whole sequence")
    if stepping and is_fused(cell):
        _check_layer(plan, program, cell)
        run_whole_sequence(plan, stepping, None)
        return
    plan.require(program.version >= (1, 3), call, "this needs MXNet 1.3 or later")
    is_early_numpy = program.opts_into_numpy and program.version < (2, 0)
    plan.require(not is_early_numpy, call, "MXNet 1.x has no cells for `mx.np` arrays")
    _check_backward_passes(plan, program)
    cells = [each.receiver for each in program.events_at(call) if each.kind in ("run", "method")]
    # A stack's own run also shows as runs of its cells, at the same call.
    inner = {part for each in cells if isinstance(each, Block) for part in each.children()}
    unroll = define_unroll(plan, program, [each for each in cells if each not in inner], call)
    plan.guard(call, "the cell is a stock one in float32, with no hook")
    has_dropout = any(cell_kind(each) == "DropoutCell" for each in cell.family())
    may_be_graph = symbolic_namespace(call) or program.version >= (2, 0)
    if has_dropout and (stepping or may_be_graph):
        plan.assume(call, _OTHER_MASKS)
    if stepping:
        run_whole_sequence(plan, stepping, unroll)
    else:
        _replace_unroll(plan, call, unroll)


def _is_plain(stepping: Stepping) -> bool:
    """Whether each step gets a part of one array, and the states just as the last one left them."""
    given, targets = stepping.given, syntax.targets(syntax.statement_of(stepping.run.node))
    is_part = stepping.iteration.is_target(given) or isinstance(given, tree.Subscript)
    return is_part and len(targets) == 2 and syntax.is_same_code(targets[1], stepping.state)


def _replace_unroll(plan: Plan, call: tree.Call, unroll: str) -> None:
    is_plain = not any(each.star for each in call.args) and bool(call.args)
    is_masked = syntax.argument(call, 5, "valid_length") is not None
    if not isinstance(call.func, tree.Attribute) or not is_plain or is_masked:
        plan.refuse(call, "the fused operator cannot be given these arguments")
    before_first = call.module.text[call.func.end : call.args[0].start]
    gap = before_first[before_first.index("(") + 1 :]
    code = f"{unroll}({gap}{call.func.value.text}, "
    plan.replace_span(call, call.start, call.args[0].start, code)


def _check_layer(plan: Plan, program: Program, layer: Block) -> None:
    made = layer.origin.node
    plan.require(layout_of(layer) == "TNC", made, "its time axis is not the first")

    def is_set(position: int, name: str) -> bool:
        given = syntax.argument(made, position + (layer.name == "RNN"), name)
        if given is None:
            return layer.origin.args.is_open
        return not is_certain(program, given.value) or bool(literal(program, given))

    plan.require(not is_set(4, "bidirectional"), made, "it may also read the sequence backwards")
    if is_set(3, "dropout"):
        plan.assume(made, _OTHER_MASKS)


def _check_backward_passes(plan: Plan, program: Program) -> None:
    calls = program.find("call", "mxnet.autograd.record", "mxnet.autograd.grad")
    calls += program.find("call", "mxnet.autograd.backward") + program.find("method", "backward")
    for call in calls:
        is_positional = call.short_name == "record" and call.args.positional
        if is_positional or not training.UNUSUAL_BACKWARD_OPTIONS.isdisjoint(call.args.keywords):
            plan.assume(call.node, f"{quoted(call.node)} needs no more than the operator can do")
    for call in program.find("call", "mxnet.autograd.predict_mode"):
        if call.frame.within("mxnet.autograd.record"):
            plan.assume(call.node, f"{quoted(call.node)} does not apply to the cell")
