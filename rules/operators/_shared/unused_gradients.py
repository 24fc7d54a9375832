"""Backward passes through layers whose gradients no optimiser reads."""

from __future__ import annotations

import re
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal, operation_at
from mxlint.analysis.events import Event
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.nets.structure import relatives
from mxlint.analysis.nets.training import (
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


class Trained(NamedTuple):
    """A block of which a trainer gets all parameters, or a choice by name or position."""

    trainer: Object
    block: Block
    is_choice: bool


@once_per_program
def trained_blocks(program: Program) -> list[Trained] | None:
    """None if some trainer's parameters cannot be told."""
    found: list[Trained] = []
    for trainer in program.of_kind("trainer"):
        given = trainer.origin.args.get(0, "params")
        if given is None or not owners_of(given):
            return None
        collections = [each for each in given.contents() if isinstance(each, Object)]
        for collection in collections:
            updates = (e for e in program.done_to(collection) if e.called == "update")
            for more in (value for each in updates for value in each.args.all()):
                if not owners_of(more):
                    return None
                collections += [e for e in more.each(Object) if e not in collections]
            is_filtered = _is_filtered(program, trainer)
            found += [
                Trained(trainer, block, is_choice or is_filtered)
                for block, is_choice in blocks_of(program, collection)
            ]
    return found


def blocks_of(program: Program, collection: Value) -> list[tuple[Block, bool]]:
    """Whose parameters these are, each with whether they may be only some of its own."""
    made = collection.origin
    is_collected = made is not None and made.name == "collect_params"
    operation = operation_at(program, made.node) if made and is_collected else None
    for owner in origins_of(program, operation.operand) if operation and operation.operand else ():
        if isinstance(owner, tree.Subscript):
            wholes = [each for each in program.values_of(owner.value) if isinstance(each, Block)]
            if wholes:
                return [e for whole in wholes for e in _picked_layers(program, whole, owner.index)]
    is_choice = made is not None and _leaves_out_weights(constant(made.args.get(0, "select")))
    return [(each, is_collected and is_choice) for each in owners_of(collection) or ()]


def _picked_layers(program: Program, whole: Block, index: tree.Node) -> list[tuple[Block, bool]]:
    """The run takes `net[-1]` and `net[2:]` for any of the layers."""
    layers = layers_of(program, whole)
    written = [index.lower, index.upper, index.step] if isinstance(index, tree.Slice) else [index]
    numbers = [each and literal(program, each) for each in written]
    known = [each for each in numbers if each is None or type(each) is int]
    if not layers or known != numbers:
        return [(whole, True)]
    first = known[0] or 0
    chosen = layers[slice(*known)] if known[1:] else layers[first:][:1]
    return [(each, False) for each in chosen]


def _is_filtered(program: Program, trainer: Object) -> bool:
    """Whether a comprehension chooses the trainer's parameters by a test on their names."""
    given = syntax.argument(trainer.origin.node, 0, "params")
    for origin in origins_of(program, given.value) if given else ():
        clause = origin.generators[0] if isinstance(origin, tree.Comprehension) else None
        texts = [
            e.value
            for e in syntax.walk(clause.ifs if clause else [])
            if isinstance(e, tree.Constant)
        ]
        names = [each for each in texts if isinstance(each, str)]
        if names and not any(map(training.names_kind_of_parameter, names)):
            return True
    return False


def _leaves_out_weights(pattern: object) -> bool:
    """Whether a pattern chooses among layers. `.*weight` chooses among each layer's parameters."""
    try:
        names = ("layer0_weight", "layer0_bias")
        return isinstance(pattern, str) and not any(re.match(pattern, each) for each in names)
    except re.error:
        return False


def trainers_of(program: Program, block: Block) -> list[Trained]:
    """Those that get any of the block's parameters."""
    related = relatives(program, block)
    return [each for each in trained_blocks(program) or () if each.block in related]


def is_accounted_for(program: Program, block: Block) -> bool:
    """Whether only trainers can use the block's gradients."""
    if any(each.escape or each.is_several for each in relatives(program, block)):
        return False
    return not gradient_reads(program, block) and not shares_parameters(program, block)


def passes_gradient_on(program: Program, run: Event) -> bool:
    """Whether something before the run may need the gradient that comes through it."""
    given = [each for value in run.args.all() for each in value.contents()]
    earlier = (each for value in given for each in value.sources if isinstance(each, Event))
    if any((each.kind == "run" and recording(each)) or _gives_weights(each) for each in earlier):
        return True
    marks = program.find("method", "attach_grad") + program.find("call", "mxnet.gluon.Parameter")
    return bool(marks or program.find("call", "mxnet.autograd.mark_variables"))


def _gives_weights(event: Event) -> bool:
    """A parameter's array asks for a gradient, also when it was fetched outside `record()`."""
    return event.kind == "method" and event.name in ("data", "list_data", "row_sparse_data")
