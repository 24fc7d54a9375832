"""Which blocks the trainers update, and what else may need a backward pass through a block."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal, operation_at
from mxlint.analysis.events import Event
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.structure import relatives
from mxlint.analysis.nets.training import (
    grad_req_settings,
    gradient_reads,
    layers_of,
    owners_of,
    recording,
    shares_parameters,
)
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Block, Object, Value, constant
from mxlint.knowledge import training
from mxlint.source import tree

from .options import choosing_option

SAME_GRADIENTS = "MXNet gives the other parameters the same gradients without these"


class Trained(NamedTuple):
    """A block whose parameters a trainer gets. With `is_choice`, it may get only some of them."""

    trainer: Object
    block: Block
    is_choice: bool


@once_per_program
def trained_blocks(program: Program) -> list[Trained] | None:
    """What each trainer trains; None if some trainer's parameters are unknown."""
    found: list[Trained] = []
    for trainer in program.of_kind("trainer"):
        given = trainer.origin.args.get(0, "params")
        if given is None or not owners_of(given):
            return None
        is_filtered = _is_filtered(program, trainer)
        collections = [each for each in given.contents() if isinstance(each, Object)]
        for collection in collections:
            updates = (e for e in program.done_to(collection) if e.called == "update")
            for more in (value for each in updates for value in each.args.all()):
                if not owners_of(more):
                    return None
                collections += [e for e in more.each(Object) if e not in collections]
            for block, is_choice in blocks_of(program, collection):
                found.append(Trained(trainer, block, is_choice or is_filtered))
    return found


def blocks_of(program: Program, collection: Value) -> list[tuple[Block, bool]]:
    """`(block, is_choice)` for each owner of the parameters; True if only some may be included."""
    call, is_choice = collection.origin, False
    if call and call.name == "collect_params":
        is_choice = _leaves_out_weights(constant(call.args.get(0, "select")))
        operation = operation_at(program, call.node)
        owners = origins_of(program, operation.operand) if operation and operation.operand else []
        for part in (owner for owner in owners if isinstance(owner, tree.Subscript)):
            if nets := [net for net in program.values_of(part.value) if isinstance(net, Block)]:
                return [layer for net in nets for layer in _picked_layers(program, net, part.index)]
    return [(block, is_choice) for block in owners_of(collection) or ()]


def _picked_layers(program: Program, whole: Block, index: tree.Node) -> list[tuple[Block, bool]]:
    """`(layer, False)` for each layer of `net[-1]` or `net[2:]`; `(whole, True)` if unknown."""
    layers = layers_of(program, whole)
    written = [index.lower, index.upper, index.step] if isinstance(index, tree.Slice) else [index]
    numbers = [literal(program, part) if part else None for part in written]
    known = [each for each in numbers if each is None or type(each) is int]
    if not layers or known != numbers:
        return [(whole, True)]
    first = known[0] or 0
    chosen = layers[slice(*known)] if isinstance(index, tree.Slice) else layers[first:][:1]
    return [(each, False) for each in chosen]


def _is_filtered(program: Program, trainer: Object) -> bool:
    """Whether a comprehension chooses the trainer's parameters by a test on their names."""
    given = syntax.argument(trainer.origin.node, 0, "params")
    for origin in origins_of(program, given.value) if given else ():
        tests = origin.generators[0].ifs if isinstance(origin, tree.Comprehension) else []
        literals = [node.value for node in syntax.walk(tests) if isinstance(node, tree.Constant)]
        names = [value for value in literals if isinstance(value, str)]
        if names and not any(map(training.names_kind_of_parameter, names)):
            return True
    return False


def _leaves_out_weights(pattern: object) -> bool:
    """Whether a pattern skips whole layers, as `dense0_.*` does and `.*weight` does not."""
    try:
        names = ("layer0_weight", "layer0_bias")
        return isinstance(pattern, str) and not any(re.match(pattern, each) for each in names)
    except re.error:
        return False


def trainers_of(program: Program, block: Block) -> list[Trained]:
    """The entries of `trained_blocks` that cover any of the block's parameters."""
    related = relatives(program, block)
    return [each for each in trained_blocks(program) or () if each.block in related]


def is_accounted_for(program: Program, block: Block) -> bool:
    """Whether only trainers can use the block's gradients: no other code reads or shares them."""
    if any(each.escape or each.is_several for each in relatives(program, block)):
        return False
    return not gradient_reads(program, block) and not shares_parameters(program, block)


def passes_gradient_on(program: Program, run: Event) -> bool:
    """Whether the run's inputs may need a gradient, as when they come from another recorded net."""
    inputs = run.args.contents()
    for source in (each for value in inputs for each in value.sources if isinstance(each, Event)):
        # A parameter's array asks for a gradient, also when it was fetched outside `record()`.
        is_weight = source.kind == "method" and source.name in training.GIVE_WEIGHTS
        if is_weight or (source.kind == "run" and recording(source)):
            return True
    marks = program.find("call", "mxnet.gluon.Parameter", "mxnet.autograd.mark_variables")
    return bool(marks or program.find("method", "attach_grad"))


def chosen_by_options(program: Program) -> Iterator[Hazard]:
    """An assumption for each option that picks the trained layers: only its default is known."""
    trainers = [trainer.origin.node for trainer in program.of_kind("trainer")]
    arguments = [syntax.argument(call, 0, "params") for call in trainers]
    choices = [argument.value for argument in arguments if argument]
    choices += [setting.node for setting, _ in grad_req_settings(program)]
    for choice in choices:
        if option := choosing_option(program, choice):
            yield hazard(option, "doubt", "always leaves the same layers untrained")


def statistics_updates(program: Program, place: tree.Node, family: list[Block]) -> Iterator[Hazard]:
    """An assumption if `family` may have a BatchNorm, whose CPU statistics need a backward pass."""
    has_layer = any(training.may_keep_statistics(each.api) for each in family if not each.cls)
    has_operator = any(
        call.frame.forward and call.frame.forward.receiver in family
        for call in program.find("call")
        if call.short_name in training.STATISTICS_OPERATORS or not call.name
    )
    if has_layer or has_operator:
        text = "BatchNorm layers without a gradient may stop updating their statistics"
        yield Hazard(place, "doubt", text)
