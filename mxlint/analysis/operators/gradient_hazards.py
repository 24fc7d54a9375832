"""What may notice that a backward pass no longer reaches some layers."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Frame, Guard
from mxlint.analysis.flow import order
from mxlint.analysis.flow.attributes import attributes_named
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.operators.options import choosing_option
from mxlint.analysis.operators.parameter_uses import (
    gradient_users,
    unusual_module_uses,
    unusual_trainer_uses,
    uses_of_block,
)
from mxlint.analysis.operators.unused_gradients import UnusedGradient, backward_passes, trainers_of
from mxlint.analysis.program import Program
from mxlint.analysis.training import events_of_run, grad_req_settings
from mxlint.analysis.values import Block, Object
from mxlint.knowledge import training
from mxlint.source import tree


def statistics_updates(program: Program, place: tree.Node, family: list[Block]) -> Iterator[Hazard]:
    """On the CPU, BatchNorm updates its running statistics in the backward pass."""
    has_layer = any(training.may_keep_statistics(each.api) for each in family if not each.cls)
    has_operator = any(
        call.frame.forward and call.frame.forward.receiver in family
        for call in program.find("call")
        if call.short_name in training.STATISTICS_OPERATORS or not call.name
    )
    if has_layer or has_operator:
        text = "BatchNorm layers without a gradient may stop updating their statistics"
        yield Hazard(place, "doubt", text)


def without_gradients(program: Program, found: UnusedGradient) -> list[Block]:
    """The net's blocks that the backward pass may no longer reach."""
    whole = (each.block for each in trainers_of(program, found.net) if not each.is_choice)
    kept = {part for each in whole for part in each.family() if found.why == "partly trained"}
    return [each for each in found.net.family() if each not in kept]


def empty_passes(program: Program, found: UnusedGradient) -> Iterator[Hazard]:
    """A backward pass fails if it is left with no gradient to compute."""
    backward = found.backward
    runs = (each for each in backward_passes(program)[backward] if each.receiver is not found.net)
    certain = (e for e in runs if backward.frame.is_inside(_branch_of(e)))
    is_trained = any(trainers_of(program, e) for run in certain for e in run.receiver.each(Block))
    if found.why != "partly trained" and not is_trained:
        yield hazard(backward, "doubt", "always has other gradients to compute")


def _branch_of(run: Event) -> Frame:
    """A loop counts as always running."""
    guards = (each for each in run.frame.chain() if isinstance(each, Guard))
    return next(guards, run.frame.root)


def chosen_by_options(program: Program) -> Iterator[Hazard]:
    """The run takes an option's default for its value when it works out what is trained."""
    given = (syntax.argument(each.origin.node, 0, "params") for each in program.of_kind("trainer"))
    choices = [each.value for each in given if each]
    choices += [setting.node for setting, _ in grad_req_settings(program)]
    for choice in choices:
        if option := choosing_option(program, choice):
            yield hazard(option, "doubt", "always leaves the same layers untrained")


def surviving_gradients(program: Program, found: UnusedGradient) -> Iterator[Hazard]:
    """Where a trainer may step before another backward pass has replaced all these gradients."""
    passes = backward_passes(program)
    writers = [each for each, runs in passes.items() if any(e.receiver is found.net for e in runs)]
    for trainer in {each.trainer for each in trainers_of(program, found.net)}:
        yield from unusual_trainer_uses(program, trainer)
        for step in (each for each in program.done_to(trainer) if each.name in ("step", "update")):
            earlier = [each for each in writers if each.index < step.index]
            last = max(earlier, key=lambda each: each.index, default=None)
            is_certain = last and (not last.frame.branch or step.frame.is_inside(last.frame.branch))
            if not last or last.node is found.backward.node or not is_certain:
                yield hazard(step, "doubt", "always follows another backward pass through the net")
    for event in events_of_run(program, found.run):
        branches = (e for e in event.frame.chain(found.run.frame) if isinstance(e, Guard))
        if branch := next(branches, None):
            yield hazard(branch.node, "doubt", "runs the same layers for both backward passes")


def input_gradient_users(program: Program, bind: Event) -> Iterator[Hazard]:
    """A callback of `fit` can reach the Module too, so any mention of the method counts."""
    assert isinstance(bind.receiver, Object)
    sites = [use.site for use in unusual_module_uses(program, bind.receiver)]
    for name in ("get_input_grads", "_exec_group"):
        sites += attributes_named(program, name)
    for site in sites:
        if not order.is_unreachable(program, site):
            yield hazard(site, "unseen", "does not read the gradients of the Module's inputs")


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
            if found.use.name in ("lr_mult", "setattr", "grad_req") and found.site is not node:
                yield hazard(found.site, "doubt", "does not concern the frozen parameters")
    for trainer in program.of_kind("trainer"):
        yield from unusual_trainer_uses(program, trainer)
        for save in (each for each in program.done_to(trainer) if each.name == "save_states"):
            yield hazard(save, "doubt", "need not save a state for the frozen parameters")
