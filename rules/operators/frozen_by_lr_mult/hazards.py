"""What may notice that frozen parameters no longer get gradients."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis.events import Event, Guard
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.knowledge.training import FREEZING_MEMBERS

from .._shared.gradient_hazards import statistics_updates
from .._shared.options import choosing_option
from .._shared.parameter_uses import gradient_users, unusual_trainer_uses, uses_of_block


def freezing_hazards(program: Program, setting: Event, owners: list[Block]) -> Iterator[Hazard]:
    """For parameters whose `lr_mult` of 0 gives way to `grad_req = "null"`."""
    node = setting.node
    if not owners:
        text = "nothing reads these gradients, or gives the parameters a learning rate later"
        yield Hazard(node, "unseen", text)
    yield from statistics_updates(program, node, [e for block in owners for e in block.family()])
    tests = [each.node for each in setting.frame.chain() if isinstance(each, Guard) and each.loops]
    for option in filter(None, (choosing_option(program, each) for each in (node, *tests))):
        yield hazard(option, "doubt", "never freezes a layer's weight without its bias")
    for block in owners:
        yield from gradient_users(program, block)
        for found in uses_of_block(program, block):
            if found.use.name in FREEZING_MEMBERS and found.site is not node:
                yield hazard(found.site, "doubt", "does not concern the frozen parameters")
    for trainer in program.of_kind("trainer"):
        yield from unusual_trainer_uses(program, trainer)
        for save in (each for each in program.done_to(trainer) if each.called == "save_states"):
            yield hazard(save, "doubt", "need not save a state for the frozen parameters")
