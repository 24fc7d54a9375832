"""The code that may read a block's gradients or change its weights."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Frame
from mxlint.analysis.flow import order
from mxlint.analysis.flow.aliases import view_uses
from mxlint.analysis.flow.uses import Use, uses_of
from mxlint.analysis.flow.writes import is_write
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.training import may_concern
from mxlint.analysis.nets.uses import NetUse, net_uses
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object
from mxlint.knowledge import training
from mxlint.source import tree


def uses_of_block(program: Program, block: Block) -> Iterator[NetUse]:
    """The uses of the net around this block that may concern the block or its parameters."""
    for net_use in net_uses(program, block):
        values = program.values_of(net_use.use.node)
        if not values or any(may_concern(program, value, block) for value in values):
            yield net_use


def gradient_users(program: Program, block: Block) -> Iterator[Hazard]:
    """For each place but a known trainer that may read the gradients, assume that it does not."""
    for net_use in uses_of_block(program, block):
        use = net_use.use
        is_handed_on = use.kind == "argument" and use.name in training.GRADIENT_TAKERS
        is_read = use.kind != "store" and use.name in training.GRADIENT_MEMBERS
        if _escapes(program, net_use) or net_use.meaning == "copy" or is_handed_on or is_read:
            yield hazard(use.site, "unseen", "does not depend on these gradients")
        for weight_use in _uses_of_weights(program, net_use):
            if weight_use.kind == "unknown" or weight_use.name in training.GRADIENT_MEMBERS:
                yield hazard(weight_use.site, "unseen", "does not depend on these gradients")


def unusual_trainer_uses(program: Program, trainer: Object) -> Iterator[Hazard]:
    """For each use that may reach the trainer's optimiser or parameters, assume it is harmless."""
    for use in uses_of(program, trainer.origin.node):
        is_usual = use.kind in ("test", "identity") or use.name in training.PLAIN_TRAINER_MEMBERS
        if not is_usual and not order.is_unreachable(program, use.site):
            yield hazard(use.site, "unseen", "reads no gradient, and keeps the optimiser as it is")


def weight_changes(program: Program, block: Block, loop: Frame) -> Iterator[Hazard]:
    """For code, other than known trainers, that may change the block in `loop`: assume it won't."""
    text = "leaves the net as it is during the loop"
    for net_use in uses_of_block(program, block):
        use = net_use.use
        # Code that was handed the net earlier may have kept it.
        is_handed_on = _escapes(program, net_use)
        changes_block = use.kind in ("store", "child") or use.name in training.CHANGE_BLOCKS
        if is_handed_on or (changes_block and _may_run_during(program, use.site, loop)):
            yield hazard(use.site, "unseen", text)
        for weight_use in _uses_of_weights(program, net_use):
            writes = is_write(program, weight_use)
            if writes is None or (writes and _may_run_during(program, weight_use.site, loop)):
                yield hazard(weight_use.site, "unseen", text)


def _escapes(program: Program, net_use: NetUse) -> bool:
    """Whether the net goes to unknown code, a hook, or a trainer that the run did not reach."""
    is_unseen_trainer = net_use.use.name == training.TRAINER and not program.events_at(net_use.site)
    return is_unseen_trainer or net_use.meaning in ("unknown", "hook")


def _may_run_during(program: Program, node: tree.Node, loop: Frame) -> bool:
    """Whether the node may run during the loop. If unknown: yes, unless it is in an `__init__`."""
    functions = [each.name for each in syntax.ancestors(node) if isinstance(each, tree.FunctionDef)]
    during = order.runs_during(program, node, loop)
    return "__init__" not in functions if during is None else during


def _uses_of_weights(program: Program, net_use: NetUse) -> list[Use]:
    gives_weights = net_use.role == "parameter" and net_use.use.name in training.GIVE_WEIGHTS
    return view_uses(program, [net_use.site]) if gives_weights else []


def unusual_module_uses(program: Program, module: Object) -> list[Use]:
    """The uses of a Module, apart from the method calls that train, run or save it."""
    return [
        use
        for use in uses_of(program, module.origin.node)
        if use.kind not in ("test", "identity") and not order.is_unreachable(program, use.site)
        if use.is_held or use.kind != "method" or use.name not in training.PLAIN_MODULE_METHODS
    ]
