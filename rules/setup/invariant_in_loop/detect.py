"""Which arrays and loss blocks a hot loop makes again and again, the same each time."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Frame, Loop
from mxlint.analysis.flow.aliases import view_uses
from mxlint.analysis.flow.bindings import (
    binding_of,
    function_of,
    parent_of,
    starts_at_self,
    variable_of,
)
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.flow.writes import is_write
from mxlint.analysis.hazards import Hazard
from mxlint.analysis.loops.variation import inputs_of, variation_of_array
from mxlint.analysis.nets.losses import is_stock_loss
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Const, Object
from mxlint.knowledge.arrays import CONSTANT_ARRAYS, RESHAPES
from mxlint.source import tree


class Invariant(NamedTuple):
    event: Event
    expression: tree.Node
    """The call, with the reshapes and moves that follow it."""
    cause: Frame
    doubts: list[Hazard]
    """What has to be assumed for the value to be the same in every iteration."""

    @property
    def loop(self) -> Loop | None:
        """The loop that repeats the call, if it is in the same function."""
        is_near = self.cause.activation is self.event.frame.activation
        return self.cause if is_near and isinstance(self.cause, Loop) else None

    @property
    def assignment(self) -> tree.Assign | None:
        """The statement `name = expression`, if there is one."""
        match parent_of(self.expression):
            case tree.Assign(targets=[tree.Name()]) as statement:
                return statement
        return None

    @property
    def needs_instance(self) -> bool:
        return any(map(starts_at_self, inputs_of(self.expression)))


def invariants(program: Program) -> list[Invariant]:
    losses = [each.origin for each in program.blocks if is_stock_loss(each)]
    found = []
    for event in (*program.find("call", *CONSTANT_ARRAYS), *losses):
        cause = program.hot(event)
        if cause is None or is_traced(event.frame) or not isinstance(event.node, tree.Call):
            continue
        expression = _with_reshapes(event.node)
        made = Invariant(event, expression, cause, [])
        if made.loop is None and not all(map(_outlives_call, inputs_of(expression))):
            continue
        made.doubts.extend(variation_of_array(program, event, expression, cause))
        if all(_is_likely_harmless(program, e) for e in made.doubts) and _is_read(program, made):
            found.append(made)
    return found


def is_traced(frame: Frame) -> bool:
    """Whether the frame is in a hybrid block's forward, where no array can be kept."""
    block = frame.forward.receiver if frame.forward else None
    return isinstance(block, Block) and block.is_hybrid is not False


def _with_reshapes(call: tree.Node) -> tree.Node:
    """The whole of `nd.ones(4).reshape(2, 2).as_in_context(ctx)`, given its first call."""
    method = parent_of(call)
    if not isinstance(method, tree.Attribute) or method.attr not in RESHAPES:
        return call
    outer = parent_of(method)
    return _with_reshapes(outer) if isinstance(outer, tree.Call) else call


def _outlives_call(node: tree.Node) -> bool:
    """Whether the node reads a global or an attribute of `self`."""
    variable = variable_of(node)
    is_global = variable is not None and variable.binding.is_global
    return is_global or (isinstance(node, tree.Attribute) and starts_at_self(node))


def _is_likely_harmless(program: Program, found: Hazard) -> bool:
    """Whether the hazard is a mere doubt, or is about a setting such as `args.size`."""
    if found.effect != "unseen" or not isinstance(found.node, tree.Attribute):
        return found.effect == "doubt"
    owners, values = program.values_of(found.node.value), program.values_of(found.node)
    is_option = any(isinstance(each, Object) and each.kind == "options" for each in owners)
    is_literal = bool(values) and all(isinstance(each, Const) for each in values)
    return (is_option or is_literal) and not program.calls_at(found.node)


def _is_read(program: Program, made: Invariant) -> bool:
    """Whether the constant is used, and is never reassigned or written to."""
    binding = binding_of(made.assignment.targets[0]) if made.assignment else None
    region = made.loop.node if made.loop else function_of(made.expression)
    if binding and region and sum(syntax.contains(region, e) for e in binding.definitions) > 1:
        return False
    if isinstance(made.event.result, Block):
        uses = uses_of(program, made.expression)
        return bool(uses) and all(each.kind == "call" for each in uses)
    return is_only_read(program, made.expression)


def is_only_read(program: Program, array: tree.Node) -> bool:
    uses = view_uses(program, [array])
    return bool(uses) and all(is_write(program, each) is False for each in uses)
