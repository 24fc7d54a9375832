from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.graphs.nets import is_loss, switches_on
from mxlint.analysis.graphs.reuse import calls_with_flags, is_never_reused
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Unknown, Value
from mxlint.codemods.graphs.static_flags import STATIC_FLAGS_SINCE, add_static_flags, flags_to_add
from mxlint.findings import Severity
from mxlint.rule import Claim, Violation, note, rule
from mxlint.source import tree

from ._advice import advice_with


@rule("MX104", "missing-static-alloc", fixable=True, severity=Severity.SMALL)
def check(program: Program) -> Iterator[Claim]:
    """`hybridize()` is called without `static_alloc`.

    The graph then plans and allocates its memory on every call. Each `hybridize()` sets the flags
    anew, so a later bare call also undoes an earlier one that had them.

    ## Remedy

    Pass `static_alloc=True` (MXNet 1.3 and later). Where the help names `static_shape=True` too,
    most of the gain on a CPU comes from the two together. Inputs may still change shape: memory
    is then planned again. The fix is safe for stock layers and the model zoos' nets. With a
    forward of your own it is unsafe, and `mxlint verify` proves it.

    ## When not to apply it

    Leave out `static_shape` for a net that trains a BatchNorm: nothing waits for its statistics,
    so any save right after a step writes stale ones. With that flag, a net that has run also stops
    learning once its parameters get new gradient arrays, as after `force_reinit`, a cast or a new
    `grad_req`. The gradients that `autograd.grad` gives for parameters share one buffer, and a net
    that is used twice in some steps and once in others gets stale ones. The fix adds only
    `static_alloc` where it cannot rule all this out.

    With either flag, a BatchNorm in an output that the loss leaves out updates its statistics
    too, so the fix is unsafe there. The buffers stay allocated, one set for each call that waits
    for its backward pass, which matters when memory is short. A net that runs only a few times is
    not reported.
    """
    if program.version < STATIC_FLAGS_SINCE:
        return
    for call in program.find("method", "hybridize"):
        if not (isinstance(call.node, tree.Call) and _is_bare(call, call.node)):
            continue
        if is_never_reused(program, call) or _is_small(call.receiver):
            continue
        undone = [each for each in calls_with_flags(program, call) if each.index < call.index]
        fix = add_static_flags(program, call)
        yield Violation(
            call,
            "without `static_alloc`, this graph plans and allocates its memory on every call",
            advice_with(fix, f"pass `{', '.join(flags_to_add(program, call))}`"),
            [note(each, "it undoes the flags of this call") for each in undone[-1:]],
            fix,
        )


def _is_bare(call: Event, written: tree.Call) -> bool:
    net, caller = call.receiver, call.frame.activation.function
    is_ours = isinstance(net, Block) or (
        isinstance(net, Unknown) and net.library not in knowledge.OTHER_ARRAY_LIBRARIES
    )
    only_switches = len(written.args) <= 1 and not any(each.star for each in written.args)
    has_options = not set(call.args.keywords) <= {"active"}
    in_block = isinstance(call.frame.activation.receiver, Block)
    is_override = caller is not None and caller.name == "hybridize" and in_block
    return is_ours and only_switches and switches_on(call) and not has_options and not is_override


def _is_small(net: Value) -> bool:
    """MXNet's own losses are a few operators, with next to no memory to plan."""
    return isinstance(net, Block) and is_loss(net) and net.api.startswith("mxnet.") and not net.cls
