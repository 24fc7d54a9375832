"""Functions that compute a constant array from sizes alone, and are called in every step."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event, Frame, Loop
from mxlint.analysis.flow import paths
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.flow.bindings import (
    assigned_value,
    is_builtin,
    is_target,
    parent_of,
    starts_at_self,
    variable_of,
)
from mxlint.analysis.flow.writes import is_fixed_value
from mxlint.analysis.loops.variation import inputs_of, is_invariant
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Object
from mxlint.knowledge.arrays import SHAPE_AND_PLACE
from mxlint.source import tree

from .detect import is_only_read, is_traced

FEWEST_CALLS = 3
"""Code without a loop is worth a cache only if it makes at least this many library calls."""
_MOST_ASSIGNMENTS_FOLLOWED = 3


class Builder(NamedTuple):
    call: Activation
    function: tree.FunctionDef
    cause: Frame


def rebuilt_constants(program: Program) -> list[Builder]:
    builders: list[Builder] = []
    for call in program.activations:
        function = call.function.node if call.function and call.role == "call" else None
        if not isinstance(function, tree.FunctionDef) or function.is_generator:
            continue
        if not call.returned or not all(isinstance(each, Array) for each in call.returned):
            continue
        cause = program.heat.cause(call)
        if cause is None or is_traced(call) or (builders and call.is_inside(builders[-1].call)):
            continue
        if not takes_sizes(program, call.node, cause):
            continue
        if _is_cacheable(program, call, cause) and is_only_read(program, call.node):
            builders.append(Builder(call, function, cause))
    return builders


def takes_sizes(program: Program, call: tree.Node, cause: Frame) -> bool:
    if not isinstance(call, tree.Call) or any(each.star for each in call.args):
        return False
    return all(is_size(program, each.value, cause) for each in call.args)


def is_size(program: Program, node: tree.Node, cause: Frame, depth: int = 0) -> bool:
    """Whether the node is a size, a device, a dtype, or a number that stays the same."""
    match node:
        case tree.Attribute(attr=name) if name in SHAPE_AND_PLACE:
            return True
        case tree.Call() if is_builtin(node.func, "len"):
            return True
        case tree.Subscript(value=tree.Attribute(attr="shape")):
            return True
        case tree.BinOp() | tree.Collection(kind="tuple"):
            return all(is_size(program, each, cause, depth) for each in node.children())
    values = program.values_of(node)
    if values and all(is_fixed_value(each) and not each.sources for each in values):
        return isinstance(node, tree.Name) or is_invariant(program, node, cause)
    if depth >= _MOST_ASSIGNMENTS_FOLLOWED:
        return False
    sources = [_source(definition) for definition in paths.definitions_reaching(node)]
    return bool(sources) and all(e and is_size(program, e, cause, depth + 1) for e in sources)


def _source(definition: tree.Node) -> tree.Node | None:
    """What a name is assigned, or unpacked from."""
    group = parent_of(definition)
    unpacked = assigned_value(group) if isinstance(group, tree.Collection) else None
    return assigned_value(definition) or unpacked


def _is_cacheable(program: Program, call: Activation, cause: Frame) -> bool:
    """Whether the call is costly, and computes only from its arguments and fixed settings."""
    events = program.inside(call)
    library_calls = sum(event.kind in ("call", "method") for event in events)
    is_costly = program.frames_in(call, Loop) or library_calls >= FEWEST_CALLS
    if not is_costly or not all(map(is_local_work, events)):
        return False
    calls = (call, *program.frames_in(call, Activation))
    for function in {each.function.node for each in calls if each.function}:
        targets = filter(is_target, filter(variable_of, syntax.walk([function])))
        for node in (*inputs_of(function), *targets):
            variable = variable_of(node)
            scope = variable.binding.scope.node if variable else None
            is_local = scope and syntax.contains(function, scope) and not starts_at_self(node)
            if not is_local and not is_fixed_setting(program, node, cause):
                return False
    return True


def is_fixed_setting(program: Program, node: tree.Node, cause: Frame) -> bool:
    """Whether the node is an immutable value that the loop leaves alone, or a stable callee."""
    outer = parent_of(node)
    if isinstance(outer, tree.Call) and outer.func is node:
        owners = program.values_of(node.value) if isinstance(node, tree.Attribute) else []
        return bool(program.calls_at(outer)) or all(map(is_fixed_value, owners))
    held = program.contents_of(node)
    return all(map(is_fixed_value, held)) and is_invariant(program, node, cause)


def is_local_work(event: Event) -> bool:
    """Whether the event only computes: it has no effect or random draw, and runs no net.

    Writes in place are allowed, since code whose inputs are numbers can write only to its own
    arrays.
    """
    if event.kind in ("call", "method"):
        rows = rows_for(event)
        is_device = isinstance(event.result, Object) and event.result.kind == "device"
        return is_device or (bool(rows) and not any(e.is_random or e.effect for e in rows))
    return event.kind not in ("run", "store", "new")
