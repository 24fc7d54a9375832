"""Whatever may read a block's gradients or change its weights, from the full list of its uses."""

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

_HANDS_NET_ON = ("unknown", "copy", "hook")


def uses_of_block(program: Program, block: Block) -> list[NetUse]:
    """Those of the whole net's uses that may concern this block or its parameters."""

    def concerns_block(use: Use) -> bool:
        values = program.values_of(use.node)
        return not values or any(may_concern(program, each, block) for each in values)

    return [each for each in net_uses(program, block) if concerns_block(each.use)]


def gradient_users(program: Program, block: Block) -> Iterator[Hazard]:
    """The code, other than the trainers that the run saw, that may notice the block's gradients."""
    for found in uses_of_block(program, block):
        use = found.use
        is_unseen_trainer = use.name == training.TRAINER and not program.events_at(use.site)
        is_handed_on = use.kind == "argument" and use.name in training.GRADIENT_TAKERS
        is_read = use.kind != "store" and use.name in training.GRADIENT_MEMBERS
        if found.meaning in _HANDS_NET_ON or is_unseen_trainer or is_handed_on or is_read:
            yield hazard(use.site, "unseen", "does not depend on these gradients")
        for inner in _uses_of_weights(program, found):
            if inner.kind == "unknown" or inner.name in training.GRADIENT_MEMBERS:
                yield hazard(inner.site, "unseen", "does not depend on these gradients")


def unusual_trainer_uses(program: Program, trainer: Object) -> Iterator[Hazard]:
    """Through its attributes, a trainer hands out its optimiser and its parameters."""
    for use in uses_of(program, trainer.origin.node):
        is_usual = use.kind in ("test", "identity") or use.name in training.PLAIN_TRAINER_MEMBERS
        if not is_usual and not order.is_unreachable(program, use.site):
            yield hazard(use.site, "unseen", "reads no gradient, and keeps the optimiser as it is")


def weight_changes(program: Program, block: Block, loop: Frame) -> Iterator[Hazard]:
    """What may change the block's output during a loop, other than a trainer that the run saw."""
    text = "leaves the net as it is during the loop"
    for found in uses_of_block(program, block):
        use = found.use
        is_unseen_trainer = use.name == training.TRAINER and not program.events_at(use.site)
        # Code that was handed the net earlier may have kept it.
        is_handed_on = found.meaning in ("unknown", "hook") or is_unseen_trainer
        if is_handed_on or (_changes_block(use) and _may_run_during(program, use.site, loop)):
            yield hazard(use.site, "unseen", text)
        for inner in _uses_of_weights(program, found):
            writes = is_write(program, inner)
            if writes is None or (writes and _may_run_during(program, inner.site, loop)):
                yield hazard(inner.site, "unseen", text)


def _changes_block(use: Use) -> bool:
    return use.kind in ("store", "child") or use.name in training.CHANGE_BLOCKS


def _may_run_during(program: Program, node: tree.Node, loop: Frame) -> bool:
    is_constructor = any(
        isinstance(each, tree.FunctionDef) and each.name == "__init__"
        for each in syntax.ancestors(node)
    )
    during = order.runs_during(program, node, loop)
    return bool(during) or (during is None and not is_constructor)


def _uses_of_weights(program: Program, found: NetUse) -> list[Use]:
    gives_weights = found.role == "parameter" and found.use.name in training.GIVE_WEIGHTS
    return view_uses(program, [found.site]) if gives_weights else []


def unusual_module_uses(program: Program, module: Object) -> list[Use]:
    """All uses of a Module but those of the methods that train it, run it or save it."""
    return [
        use
        for use in uses_of(program, module.origin.node)
        if use.kind not in ("test", "identity") and not order.is_unreachable(program, use.site)
        if use.is_held or use.kind != "method" or use.name not in training.PLAIN_MODULE_METHODS
    ]
