"""Uses of a net that `static_shape` gets wrong without an error, and `static_alloc` does not."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.graphs import usage
from mxlint.analysis.graphs.gradient_uses import keeps_gradients
from mxlint.analysis.graphs.state import is_initial
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Block, Value, constant

_BACKWARD = "mxnet.autograd.backward"
_PREDICT = "mxnet.autograd.predict_mode"


def suits_static_shape(program: Program, net: Value) -> bool:
    if keeps_gradients(program, net) or _mixes_modes(program):
        return False
    renewals = _gradient_renewals(program)
    if not renewals:
        return True
    runs = usage.entries(program, net) if isinstance(net, Block) else []
    if not runs:
        runs = [run for run in program.find("run") if not run.frame.forward]
    rebuilding = net.origin.frame.loops if isinstance(net, Block) else ()
    loops = {loop for run in runs for loop in run.frame.loops if loop not in rebuilding}
    return not any(
        (runs and runs[0].index < each.index) or not loops.isdisjoint(each.frame.loops)
        for each in renewals
    )


@once_per_program
def _gradient_renewals(program: Program) -> list[Event]:
    """What gives parameters new gradient arrays: the graph goes on writing to the old ones."""
    found = [*program.find("store", "grad_req"), *program.find("method", "reset_ctx")]
    for call in program.find("method", "initialize"):
        if (flag := call.args.get(3, "force_reinit")) is not None and constant(flag) is not False:
            found.append(call)
    setters = (*program.find("method", "setattr"), *program.find("call", "builtins.setattr"))
    found += [e for e in setters if any(constant(each) == "grad_req" for each in e.args.all())]
    return [each for each in found if not is_initial(each)]


@once_per_program
def _mixes_modes(program: Program) -> bool:
    """Whether training mode is set apart from recording: queued operators then share one mode."""
    backward = (*program.find("method", "backward"), *program.find("call", _BACKWARD))
    for calls, position, usual in (
        (program.find("call", knowledge.RECORD), 0, True),
        (program.find("call", "mxnet.autograd.pause"), 0, False),
        (backward, None, True),
    ):
        flags = (call.args.get(position, "train_mode") for call in calls)
        if any(flag is not None and constant(flag) is not usual for flag in flags):
            return True
    return bool(
        program.find("call", "mxnet.autograd.train_mode", "mxnet.autograd.set_training")
    ) or any(
        run.frame.within(knowledge.RECORD) and run.frame.within(_PREDICT)
        for run in (program.find("run") if program.find("call", _PREDICT) else ())
    )
