from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.graphs import usage
from mxlint.analysis.graphs.gradient_uses import higher_order_gradients
from mxlint.analysis.graphs.nets import switches_on
from mxlint.analysis.graphs.reuse import calls_with_flags, is_never_reused
from mxlint.analysis.hazards import hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Unknown
from mxlint.codemods.edits import add_arguments
from mxlint.codemods.hybridize import STATIC_FLAGS_SINCE, assumptions, obstacle_note, static_flags
from mxlint.findings import Fix, Note
from mxlint.rule import Claim, Violation, note, rule
from mxlint.source import tree


@rule("MX104", "missing-static-alloc", fixable=True)
def check(program: Program) -> Iterator[Claim]:
    """`hybridize()` is called without `static_alloc`.

    The graph then plans and allocates its memory on every call. Each `hybridize()` sets the flags
    anew, so a later bare call also undoes an earlier one that had them.

    ## Remedy

    Pass `static_alloc=True, static_shape=True` (MXNet 1.3 and later). Most of the gain on a CPU
    comes from the two together. Inputs may still change shape: memory is then planned again.

    ## When not to apply it

    With `static_shape`, the gradients that `autograd.grad` gives for parameters share one buffer,
    a net that has run stops learning after `force_reinit` or a new `grad_req`, and
    `record(train_mode=False)` can change the mode of a pass that is still queued. The fix adds
    only `static_alloc` to such programs. The buffers stay allocated, one set for each call that
    waits for its backward pass, which matters when memory is short.
    """
    if program.version < STATIC_FLAGS_SINCE:
        return
    for call in program.find("method", "hybridize"):
        if not (isinstance(call.node, tree.Call) and _is_bare(call, call.node)):
            continue
        if is_never_reused(program, call):
            continue
        undone = [each for each in calls_with_flags(program, call) if each.index < call.index]
        yield Violation(
            call,
            "without `static_alloc`, this graph plans and allocates its memory on every call",
            "pass `static_alloc=True, static_shape=True`",
            [note(each, "it undoes the flags of this call") for each in undone[-1:]],
            _fix(program, call, call.node),
        )


def _is_bare(call: Event, written: tree.Call) -> bool:
    net, caller = call.receiver, call.frame.activation.function
    is_ours = isinstance(net, Block) or (
        isinstance(net, Unknown) and net.library not in knowledge.OTHER_ARRAY_LIBRARIES
    )
    only_switches = len(written.args) <= 1 and not any(each.star for each in written.args)
    has_options = not set(call.args.keywords) <= {"active"}
    is_override = caller is not None and caller.name == "hybridize"
    return is_ours and only_switches and switches_on(call) and not has_options and not is_override


def _fix(program: Program, call: Event, written: tree.Call) -> Fix | Note:
    net = call.receiver
    hooks = program.find("method", "register_op_hook")
    if obstacles := [*higher_order_gradients(program, net), *hooks]:
        return obstacle_note(hazard(obstacles[0], "breaks", "does not work with static allocation"))
    nets = [each.receiver for each in program.find("method", "hybridize") if each.node is written]
    is_seen = isinstance(net, Block) and not assumptions(usage.unseen_uses(program, net))
    assumed = () if is_seen else ("no unseen code takes this net's gradients with `autograd.grad`",)
    edit = add_arguments(written, static_flags(program, nets))
    return Fix("add the static flags", (edit,), assumed)
