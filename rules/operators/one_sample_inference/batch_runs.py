"""Write the call that runs a net or a Module on a whole batch, with the checks that it needs."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.order import may_follow
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Block, Items
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_helper
from mxlint.codemods.plan import Plan
from mxlint.codemods.splicing import spliced
from mxlint.knowledge import training
from mxlint.source import tree

from .._shared.options import certain_value
from .._shared.parameter_uses import unusual_module_uses, weight_changes
from .._shared.row_wise import Batched, style_of
from .._shared.separate_rows import keeps_rows_apart
from .._shared.stacking import LONGEST_INLINE, Stacker
from . import templates
from .batch_bodies import RunBatch
from .detect import SingleSamples
from .unstacking import Unstacker

_INPUTS = ("inputs", "batch_inputs", "more_inputs")
_SEPARATE_ROWS = "the net treats each row of a batch by itself, and gives one row for it"
_NEEDS_OLD_SIZE = "this needs the Module's present batch size"


def plan_run(plan: Plan, program: Program, found: SingleSamples, may_be_large: bool) -> RunBatch:
    """Define the helpers that check a batch, and return a callback that writes the batched call."""
    iteration, call = found.steps[-1]
    plan.require(iteration.is_fixed(call.func), call.func, "the net differs between samples")
    check_size = check_row = ""  # The names of the helpers that check a batch, where needed.
    if may_be_large and found.run.name != "predict":
        check_size = define_helper(plan, call, "check_size", templates.CHECK_SIZE)
    if not keeps_rows_apart(program, found.net):
        # This stays an assumption: a net that mixes rows can still pass the check of one row.
        plan.assume(call, _SEPARATE_ROWS)
        if found.run.name != "predict":
            check_row = define_helper(plan, call, "check_last_row", templates.CHECK_LAST_ROW)
    write_run = _run_module if found.net.kind == "module" else _run_block
    return write_run(plan, program, found, check_size, check_row)


def _run_block(
    plan: Plan, program: Program, found: SingleSamples, check_size: str, check_row: str
) -> RunBatch:
    iteration, call = found.steps[-1]
    plan.require(isinstance(found.net, Block), call, "an executor is bound to one batch size")
    for arg in call.args:
        plan.require(not arg.star, arg, "its arguments cannot be told apart")
        is_array = style_of(program, arg.value) is not None
        is_shared = iteration.is_fixed(arg.value)
        plan.require(is_array != is_shared, arg, "this argument cannot be given for each sample")
    nets = (each.receiver for each in program.inside(found.loop) if each.kind == "run")
    for net in dict.fromkeys(each for each in nets if isinstance(each, Block)):
        plan.account_for(weight_changes(program, net, found.loop))

    def run(stacker: Stacker, unstacker: Unstacker) -> bool:
        longest = 0 if check_size or check_row else LONGEST_INLINE
        given = [each.value for each in call.args if not iteration.is_fixed(each.value)]
        joined = {
            each: stacker.named(stacker.joined(each).code, *_INPUTS, longest=longest)
            for each in given
        }
        stacker.lines += [f"{check_size}({each})" for each in joined.values() if check_size]
        code = spliced(call, joined)
        if check_row:
            code = stacker.named(code, "outputs", "batch_outputs", longest=0)
            alone = spliced(call, {node: f"{name}[-1:]" for node, name in joined.items()})
            _if_several_samples(stacker, f"{check_row}({code}, {alone})")
        unstacker.known[call] = Batched(code, is_several=isinstance(found.run.result, Items))
        return False

    return run


def _if_several_samples(stacker: Stacker, *statements: str) -> None:
    step = edits.indent_step(stacker.anchor.module)
    stacker.lines += [f"if len({stacker.samples.code}) > 1:", *(step + e for e in statements)]


def _run_module(
    plan: Plan, program: Program, found: SingleSamples, check_size: str, check_row: str
) -> RunBatch:
    call, how = found.steps[-1].call, found.run.name
    if how not in ("forward", "predict") or not isinstance(call.func, tree.Attribute):
        plan.refuse(call, "only `forward` and `predict` can be given a batch")
    module, reads = call.func.value.text, _check_module(plan, program, found)
    resize = forward_alone = None
    if _may_have_labels(program):
        resize = define_helper(plan, call, "set_batch_size", templates.SET_BATCH_SIZE)
    if check_row:
        source, holder = templates.FORWARD_LAST_ROW, "mxnet.io.DataBatch"
        forward_alone = define_helper(plan, call, "forward_last_row", source, batch_class=holder)

    def run(stacker: Stacker, unstacker: Unstacker) -> bool:
        """Write the batched call. Return whether the old call's statement must be dropped.

        True for `forward`, which gets a new statement; False for `predict`, whose result is used.
        """
        size, given = f"len({stacker.samples.code})", call.args[0].value
        longest = 0 if check_size or check_row else LONGEST_INLINE
        inputs = stacker.named(stacker.module_input(given, size), *_INPUTS, longest=longest)
        stacker.lines += [f"{check_size}({inputs}.data[0])"] if check_size else []
        alone = stacker.names.new("alone", "last_outputs")
        if check_row:
            shrink = [f"{resize}({module}, 1)"] if resize else []
            _if_several_samples(stacker, *shrink, f"{alone} = {forward_alone}({module}, {inputs})")
        stacker.lines += [f"{resize}({module}, {size})"] if resize else []
        code = spliced(call, {given: inputs})
        if how == "predict":
            is_several = bool(program.find("call", "mxnet.sym.Group"))
            unstacker.known[call] = Batched(code, is_several=is_several)
            return False
        stacker.lines.append(edits.dedent(code, len(edits.indent_of(stacker.anchor))))
        if check_row:
            _if_several_samples(stacker, f"{check_row}({module}.get_outputs(), {alone})")
        unstacker.known[call] = Batched(code)
        unstacker.known |= {each: Batched(each.text, is_several=True) for each in reads}
        return True

    return run


def _check_module(plan: Plan, program: Program, found: SingleSamples) -> list[tree.Node]:
    """Check that the Module may change its batch size; return the loop's `get_outputs` calls."""
    iteration, call = found.steps[-1]
    others = [each for each in program.done_to(found.net) if each.node is not call]
    for other in others if _may_have_labels(program) else ():
        is_later_run = other.kind == "run" and may_follow(other, [found.run])
        plan.require(not is_later_run, other.node, _NEEDS_OLD_SIZE)
    reads = [each for each in others if each.frame.is_inside(found.loop)]
    for read in reads:
        plan.require(read.name == "get_outputs", read.node, _NEEDS_OLD_SIZE)
        is_here = iteration.holds(read.node) and read.node.start > call.end
        plan.require(is_here, read.node, "the outputs are read elsewhere")
    is_statement = isinstance(bindings.parent_of(call), tree.Expr)
    plan.require(is_statement == (found.run.name == "forward"), call, "its result has an odd use")
    for use in unusual_module_uses(program, found.net):
        plan.assume(use.site, f"{quoted(use.site)} suits a Module of any batch size")
    plan.affects(each.node for each in others if may_follow(each, [found.run]))
    if found.run.name == "forward" and _may_be_training(program, found):
        plan.assume(call, "no layer behaves otherwise in training, for which the Module is bound")
    return [each.node for each in reads]


def _may_be_training(program: Program, found: SingleSamples) -> bool:
    """Whether `forward` may run in training mode: by `is_train`, or else by `for_training`."""
    binds = [each.node for each in program.done_to(found.net) if each.called in ("bind", "fit")]
    switches = [syntax.argument(each, 2, "for_training") for each in binds]
    if given := syntax.argument(found.run.node, 1, "is_train"):
        switches = [given]
    are_off = [switch and certain_value(program, switch.value) == 0 for switch in switches]
    return not switches or not all(are_off)


def _may_have_labels(program: Program) -> bool:
    """Whether a graph may have a label input, which stops a Module from resizing its own batch."""
    heads = (f"mxnet.sym.{name}" for name in training.LABELLED_OUTPUTS)
    return bool(program.find("call", *training.GRAPH_LOADS, *heads))
