"""What may notice that a backward pass no longer reaches some layers."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.training import grad_req_settings
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block
from mxlint.knowledge import training
from mxlint.source import tree

from .options import choosing_option

SAME_GRADIENTS = "MXNet gives the other parameters the same gradients without these"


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


def chosen_by_options(program: Program) -> Iterator[Hazard]:
    """The run takes an option's default for its value when it works out what is trained."""
    given = (syntax.argument(each.origin.node, 0, "params") for each in program.of_kind("trainer"))
    choices = [each.value for each in given if each]
    choices += [setting.node for setting, _ in grad_req_settings(program)]
    for choice in choices:
        if option := choosing_option(program, choice):
            yield hazard(option, "doubt", "always leaves the same layers untrained")
