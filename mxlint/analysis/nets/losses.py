from __future__ import annotations

from mxlint.analysis.events import Event
from mxlint.analysis.loops.heat import is_net_run
from mxlint.analysis.nets.training import has_weights, recording
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Const, Value, objects, sources_of
from mxlint.knowledge.training import names_loss


def is_stock_loss(value: Value) -> bool:
    if not isinstance(value, Block) or value.cls or value.part_of:
        return False
    return value.api.startswith("mxnet.gluon.loss.")


def is_loss(program: Program, block: Block) -> bool:
    """Whether it is a library's loss, or a weightless project block that holds or acts as one."""
    if names_loss(block.api):
        return True
    if not block.cls or not is_weightless(block):
        return False
    runs = (each for each in program.done_to(block) if each.kind == "run")
    holds_loss = any(names_loss(each.api) for each in block.family())
    return holds_loss or any(map(_compares_outputs, runs))


def is_weightless(block: Block) -> bool:
    held = (value for each in block.family() for value in each.attributes.values())
    return not has_weights(block) and not any(objects(each, "parameter") for each in held)


def comes_from_net(value: Value, other_than: Value) -> bool:
    earlier = (each for each in sources_of([value]) if isinstance(each, Event))
    return any(is_net_run(each) and each.receiver is not other_than for each in earlier)


def _compares_outputs(run: Event) -> bool:
    """Whether the run is given a net's output and labels, or two outputs under `record()`."""
    inputs = [each for each in run.args.all() if not isinstance(each, Const)]
    from_net = [comes_from_net(each, run.receiver) for each in inputs]
    return len(inputs) > 1 and any(from_net) and (not all(from_net) or bool(recording(run)))
