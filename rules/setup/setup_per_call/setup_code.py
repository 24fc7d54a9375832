"""Separate the statements that set a net up from those that handle one input."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event, Frame
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.bindings import Variable, is_target, parent_of, variable_of
from mxlint.analysis.flow.writes import is_immutable, writes_during
from mxlint.analysis.hazards import first_obstacle
from mxlint.analysis.loops.iterations import overlap
from mxlint.analysis.loops.variation import inputs_of, variables_in
from mxlint.analysis.program import Program
from mxlint.analysis.values import Api, Array, Object, Unknown
from mxlint.knowledge import data
from mxlint.knowledge.arrays import SHAPE_AND_PLACE
from mxlint.source import tree

from .detect import RepeatedSetup, as_seen_from

_MOVABLE = (tree.Assign, tree.Expr, tree.If, tree.With, tree.For)
_JUMPS = (tree.Return, tree.Simple, tree.Yield)


class SetupCode(NamedTuple):
    parts: list[tree.Node]
    """Statements of one block, or one expression in the statement that runs the net."""
    outputs: list[tree.Node]
    """One target for each variable that the parts assign and other code reads."""


def setup_code(program: Program, setup: RepeatedSetup) -> SetupCode | None:
    """The code that sets the net up; None if it is mixed up with the work on one input."""
    use = as_seen_from(setup.event, setup.run)
    steps = [as_seen_from(setup.run, each) for each in setup.steps]
    block = next((each for _, each in syntax.placements(setup.node) if _spans(each, use)), None)
    if block is None:
        return None
    end = syntax.position_in(block, use)
    if syntax.position_in(block, setup.node) == end:
        is_alone = all(syntax.contains(setup.node, each) for each in steps)
        is_apart = is_alone and setup.node is not use and _is_setup(program, setup, setup.node, [])
        return SetupCode([setup.node], []) if is_apart else None
    steps = [each for each in steps if _spans(block, each)]
    parts = _setup_statements(
        program, setup, block[syntax.position_in(block, steps[0]) : end], steps
    )
    if not syntax.is_within(parts, setup.node):
        return None
    targets = {variable_of(each): each for each in _targets(parts)}
    outputs = [target for variable, target in targets.items() if _is_needed(variable, parts)]
    return SetupCode(parts, outputs)


def _spans(block: list[tree.Node], node: tree.Node) -> bool:
    return block[0].module is node.module and block[0].start <= node.start < block[-1].end


def _targets(parts: list[tree.Node]) -> list[tree.Node]:
    return list(filter(variable_of, syntax.targets_in(parts)))


def _is_needed(variable: Variable | None, parts: list[tree.Node]) -> bool:
    """Whether other code reads the variable, or it is an attribute of an object made elsewhere."""
    if variable is None:
        return True
    if variable.attributes:
        return not any(syntax.is_within(parts, each) for each in variable.binding.definitions)
    return not all(syntax.is_within(parts, read) for read in variable.binding.references)


def _assigned(parts: list[tree.Node]) -> list[Variable]:
    return list(filter(None, map(variable_of, _targets(parts))))


def _setup_statements(
    program: Program, setup: RepeatedSetup, statements: list[tree.Node], steps: list[tree.Node]
) -> list[tree.Node]:
    """The statements that hold the steps or use their results, until one reads an input."""
    parts: list[tree.Node] = []
    for statement in statements:
        own = _assigned(parts)
        uses_result = overlap([*variables_in(statement), *_assigned([statement])], own)
        is_step = any(syntax.contains(statement, each) for each in steps)
        touches_net = any(
            setup.run.receiver in (each.receiver, getattr(each.receiver, "wraps", None))
            for each in _events_in(program, setup, statement)
        )
        if not (is_step or touches_net or uses_result):
            continue
        is_setup = isinstance(statement, _MOVABLE) and _is_setup(program, setup, statement, own)
        if not is_setup or _is_overtaken(statement, statements, parts):
            break
        parts.append(statement)
    made = setup.run.receiver.origin
    if made and not all(syntax.is_within(parts, step) for step in steps):
        # A net that is kept half set up would be bound or loaded twice.
        maker = as_seen_from(setup.run, made)
        parts = [each for each in parts if each.end <= maker.start]
    return parts


def _is_overtaken(last: tree.Node, statements: list[tree.Node], parts: list[tree.Node]) -> bool:
    """Whether moving `parts` down to `last` would pass an assignment to a variable they read."""
    others = [each for each in statements[: statements.index(last)] if each not in parts]
    for other in others:
        earlier = (part for part in parts if part.start < other.start)
        if overlap(variables_in(*earlier), _assigned([other])):
            return True
    return False


def _events_in(program: Program, setup: RepeatedSetup, part: tree.Node) -> Iterator[Event]:
    for event in program.inside(setup.cause):
        calls = (each.node for each in event.frame.chain(setup.cause))
        if any(syntax.contains(part, each) for each in (event.node, *calls)):
            yield event


def _is_setup(program: Program, setup: RepeatedSetup, part: tree.Node, own: list[Variable]) -> bool:
    """False if the part reads an input, runs the net, or may leave its block."""
    events = list(_events_in(program, setup, part))
    if setup.run in events or any(isinstance(node, _JUMPS) for node in syntax.walk([part])):
        return False
    calls = program.frames_in(setup.cause, Activation)
    helpers = [e.function.node for e in calls if e.function and syntax.contains(part, e.node)]
    if _reads_request(program, [part, *helpers]):
        return False
    own = [*own, *_assigned([part])]
    for node in inputs_of(part):
        variable = variable_of(node)
        if not variable or any(_starts_with(variable, each) for each in own):
            continue
        if any(syntax.contains(part, each) for each in variable.binding.definitions):
            continue
        if _is_input(program, key_for(node), events, setup.cause):
            return False
    return True


def _reads_request(program: Program, code: list[tree.Node]) -> bool:
    values = (value for node in syntax.walk(code) for value in program.values_of(node))
    return any(isinstance(each, Api) and each.name.startswith(data.REQUESTS) for each in values)


def _starts_with(variable: Variable, start: Variable) -> bool:
    return variable.overlaps(start) and len(variable.attributes) >= len(start.attributes)


def key_for(node: tree.Node) -> tree.Node:
    """The cache key for this read: `x.shape[1]` around `x.shape`, `len(rows)` around `rows`."""
    outer = parent_of(node)
    match outer:
        case tree.Call() if isinstance(node, tree.Attribute):
            return node.value
        case tree.Subscript(index=tree.Constant()) if not is_target(outer):
            return key_for(outer)
        case tree.Attribute():
            return key_for(outer)
        case tree.Argument() if isinstance(call := parent_of(outer), tree.Call):
            return call if bindings.is_builtin(call.func, "len") else node
    return node


def _is_input(program: Program, key: tree.Node, events: list[Event], cause: Frame) -> bool:
    """Whether the expression is data to run the net on, and not a setting or a size."""
    values = program.contents_of(key)
    attributes = {node.attr for node in syntax.walk([key]) if isinstance(node, tree.Attribute)}
    is_size = isinstance(key, tree.Call) or attributes & SHAPE_AND_PLACE
    if is_size or (values and all(map(is_immutable, values))):
        return False
    if any(isinstance(e, Array) and e.style != "sym" and e.sources for e in values):
        return True
    changes = writes_during(program, key, cause) if variable_of(key) else ()
    if not any(isinstance(each, Object) for each in values) and first_obstacle(changes):
        return True
    arrays = (e for e in events if isinstance(e.result, Array) and e.name.endswith(".array"))
    is_numpy = any(isinstance(e, Unknown) and e.library == "numpy" and e.sources for e in values)
    return is_numpy or any(syntax.contains(each.node, key) for each in arrays)
