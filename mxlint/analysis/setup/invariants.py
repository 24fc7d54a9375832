"""Which arrays and loss blocks a hot loop makes again and again, the same each time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import lookups, syntax
from mxlint.analysis.events import Event, Frame, Loop
from mxlint.analysis.graphs.nets import receiver_text
from mxlint.analysis.in_place import makers_of, overwritten
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Block, Const, Object, sources_of
from mxlint.source import tree

_CONSTANT_ARRAYS = [
    f"mxnet.{style}.{name}"
    for style in ("nd", "np")
    for name in ("array", "zeros", "ones", "full", "arange", "eye", "linspace")
]
_RESHAPES = knowledge.MOVES | knowledge.words("reshape astype expand_dims transpose")
_DEVICES = ("cpu", "gpu")
_SIZES = re.compile(r"\.(shape|size|batch_size|dtype)\b")


class Invariant(NamedTuple):
    event: Event
    expression: tree.Node
    """The call, with the reshapes and moves that follow it."""
    assignment: tree.Assign | None
    """The statement that gives it a name, if one does."""
    cause: Frame
    loop: Loop | None
    """`cause`, if that is a loop in the same function."""


def invariants(program: Program) -> list[Invariant]:
    losses = [each.origin for each in program.blocks if _is_stock_loss(each)]
    found = []
    for event in (*program.find("call", *_CONSTANT_ARRAYS), *losses):
        cause = program.hot(event)
        if cause is None or _is_traced(event) or not isinstance(event.node, tree.Call):
            continue
        is_near = isinstance(cause, Loop) and cause.activation is event.frame.activation
        loop = cause if is_near and isinstance(cause, Loop) else None
        expression = _with_reshapes(event.node)
        statement = syntax.statement_of(expression)
        is_named = isinstance(statement, tree.Assign) and statement.value is expression
        assignment = statement if is_named and isinstance(statement, tree.Assign) else None
        each = Invariant(event, expression, assignment, cause, loop)
        if _is_same_each_time(program, each) and _is_only_read(program, each):
            found.append(each)
    return found


def _is_stock_loss(block: Block) -> bool:
    return block.api.startswith("mxnet.gluon.loss.") and not block.cls and not block.part_of


def _is_traced(event: Event) -> bool:
    """A hybrid block's forward runs once it is hybridized, and cannot keep arrays."""
    forward = event.frame.forward
    block = forward.receiver if forward else None
    return isinstance(block, Block) and block.is_hybrid is not False


def _with_reshapes(call: tree.Node) -> tree.Node:
    match syntax.ancestors(call):
        case [tree.Attribute(attr=name), tree.Call() as outer, *_] if name in _RESHAPES:
            return _with_reshapes(outer) if outer.start == call.start else call
    return call


def _inputs(expression: tree.Node) -> Iterator[tree.Node]:
    """The outermost names, attributes and computed parts in a constant's arguments."""
    match expression:
        case tree.Call(func=tree.Attribute(value=tree.Call() as inner)):
            yield from _inputs(inner)
    pending: list[tree.Node] = list(getattr(expression, "args", []))
    while pending:
        node = pending.pop()
        if isinstance(node, tree.Call) and node.func.text.rpartition(".")[2] in _DEVICES:
            pending += node.args
        elif isinstance(node, tree.Argument | tree.Collection | tree.BinOp | tree.UnaryOp):
            pending += node.children()
        elif not isinstance(node, tree.Constant):
            yield node


def _is_same_each_time(program: Program, made: Invariant) -> bool:
    inputs, given = list(_inputs(made.expression)), made.event.args.all()
    if not all(re.fullmatch(r"[\w.]+(\[\d+\])?", each.text) for each in inputs):
        return False
    if made.loop is None:
        return not inputs
    held = [each for value in given for each in value.contents()]
    if any(each.index >= made.loop.index for each in sources_of(held)):
        return False
    changed = _changed_in(program, made.loop)
    if any(part in changed for each in inputs for part in re.findall(r"\w+", each.text)):
        return False
    # `trainer.learning_rate` changes with the methods of a library's object.
    stepped = {
        f"{receiver_text(each)}."
        for each in program.inside(made.loop)
        if each.kind == "method" and not isinstance(each.receiver, Array | Block)
    }
    settings = (each.text for each in inputs if not _SIZES.search(each.text))
    is_known = all(isinstance(each, Const | Object) for each in held)
    if not is_known and any(each.startswith(tuple(stepped)) for each in settings):
        return False
    return has_plain_inputs(made) or all(_is_left_alone(each, made) for each in inputs)


def has_plain_inputs(made: Invariant) -> bool:
    """Whether it is made of numbers alone, unlike a copy of data that other code might change."""
    data = made.event.args.get(0, "source_array", "object")
    if made.event.short_name != "array" or data is None:
        return True
    is_literal = all(isinstance(each, Const) for each in data.contents())
    written = syntax.argument(made.event.node, 0, "source_array", "object")
    return is_literal and written is not None and isinstance(written.value, tree.Collection)


def _is_left_alone(source: tree.Node, made: Invariant) -> bool:
    data = syntax.argument(made.event.node, 0, "source_array", "object")
    if data is None or not syntax.contains(data, source):
        return True
    mentions = re.findall(rf"\b{re.escape(source.text)}\b", made.cause.node.text)
    return isinstance(source, tree.Name) and len(mentions) == 1


def _changed_in(program: Program, loop: Loop) -> set[str]:
    """The names and attributes that a round may bind or write to, also through calls."""
    targets: list[tree.Node] = []
    for node in syntax.walk([loop.node]):
        is_binder = isinstance(node, tree.Generator | tree.NamedExpr)
        targets += [getattr(node, "target", node)] if is_binder else syntax.targets(node)
    events = program.inside(loop)
    targets += [each.node for each in events if each.kind == "set-item"]
    changed = {each.name for each in events if each.kind == "store"}
    for target in targets:
        while isinstance(target, tree.Subscript):
            target = target.value
        is_attribute = isinstance(target, tree.Attribute)
        changed.update(re.findall(r"\w+", target.text)[-1 if is_attribute else 0 :])
    for names in re.findall(r"\b(?:global|nonlocal) (.*)", lookups.hidden_writes(loop.node.module)):
        changed.update(re.findall(r"\w+", names))
    return changed


def _is_only_read(program: Program, made: Invariant) -> bool:
    if made.event in _written(program):
        return False
    if made.assignment is None:
        return _reads(program, made.expression)
    target = made.assignment.targets[0]
    if len(made.assignment.targets) > 1 or not isinstance(target, tree.Name):
        return False
    uses = [each for each in lookups.code_around(target).mentions(target.id) if each is not target]
    return bool(uses) and all(use.start > target.start and _reads(program, use) for use in uses)


@once_per_program
def _written(program: Program) -> set[Event]:
    """The events whose arrays are changed in place, directly or through a view."""
    attached = (each.receiver for each in program.find("method", "attach_grad"))
    return overwritten(program.events) | makers_of(attached)


@once_per_program
def _harmless_calls(program: Program) -> set[tree.Node]:
    """The calls that only read their arguments: MXNet's operators, and runs of known blocks."""
    runs = [each for each in program.find("run") if isinstance(each.receiver, Object)]
    operators = [
        each
        for each in program.find("call")
        if each.name.startswith(("mxnet.nd.", "mxnet.np.", "mxnet.npx."))
        and not re.search("update|Norm|_norm|reshape|copyto|fill|put", each.short_name)
    ]
    return {each.node for each in (*runs, *operators)}


def _reads(program: Program, use: tree.Node) -> bool:
    """Whether this mention computes with the value, and neither changes nor keeps it."""
    match syntax.ancestors(use):
        case [tree.BinOp() | tree.Compare() | tree.UnaryOp(op="-"), *_]:
            return True
        case [tree.AugAssign(value=value), *_]:
            return value is use
        case [tree.Call() as call, *_]:
            return call in _harmless_calls(program)
        case [tree.Argument(keyword=keyword), call, *_]:
            return keyword != "out" and call in _harmless_calls(program)
    return False
