"""Guess the events of the branches that this program never takes in a forward method.

A conversion must rewrite them too: the next caller may build the block with other options.
"""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Arguments, Event, Kind
from mxlint.analysis.flow.bindings import imported_name, variable_of
from mxlint.analysis.values import UNKNOWN, Array, Const, Function, Value
from mxlint.source import tree


def skipped_events(function: Function, activation: Activation, seen: list[Event]) -> list[Event]:
    """Guess the events of the function's branches that have none in `seen`, from all its runs."""
    guesser = _Guesser(function, activation, seen)
    guesser.visit(function.node, is_skipped=False)
    return guesser.events


def _branches(node: tree.Node) -> Iterator[list[tree.Node]]:
    """The branches of an `if`, and the statements that an early `return` may skip."""
    if isinstance(node, tree.If):
        yield from (node.body, node.orelse)
    elif isinstance(node, tree.IfExp):
        yield from ([node.body], [node.orelse])
    for block in syntax.blocks(node):
        for position, statement in enumerate(block):
            if isinstance(statement, tree.If) and syntax.returns_in([statement]):
                yield block[position + 1 :]


class _Guesser:
    def __init__(self, function: Function, activation: Activation, seen: list[Event]) -> None:
        self.function = function
        self.activation = activation
        self.results = {event.node: event.result for event in seen}
        self.events: list[Event] = []
        self.skipped: set[tree.Node] = set()
        parameters = (each.name for each in function.node.params)
        self.names = dict(zip(parameters, activation.args.positional, strict=False))

    def visit(self, node: tree.Node, is_skipped: bool) -> Value:
        for branch in _branches(node):
            if self.results.keys().isdisjoint(syntax.walk(branch)):
                self.skipped.update(branch)
        is_skipped = is_skipped or node in self.skipped
        children = list(node.children())
        if isinstance(node, tree.Call) and isinstance(node.func, tree.Attribute):
            children[0] = node.func.value
        values = [self.visit(child, is_skipped) for child in children]
        match node:
            case tree.Name():
                return self.names.get(node.id, UNKNOWN)
            case tree.Constant():
                return Const(node.value)
            case tree.Argument() | tree.UnaryOp():
                return values[0]
            case tree.Assign(targets=[tree.Name(id=name)]):
                if isinstance(values[-1], Array) or name not in self.names:
                    self.names[name] = values[-1]
        return self._guess(node, values) if is_skipped else self.results.get(node, UNKNOWN)

    def _guess(self, node: tree.Node, values: list[Value]) -> Value:
        arrays = [each for each in values if isinstance(each, Array)]
        on_array = bool(values) and isinstance(values[0], Array)
        match node:
            case tree.Call():
                return self._call(node, values)
            case tree.BinOp(op=op) | tree.Compare(ops=[op]) if arrays and not op.startswith("is"):
                return self._record("operator", op, node, UNKNOWN, Arguments(values))
            case tree.AugAssign() if arrays:
                return self._record("augment", node.op, node, values[0], Arguments(values))
            case tree.Subscript() if on_array:
                return self._record("index", "", node, values[0], Arguments(values[1:]))
            case tree.Attribute() if on_array:
                result = self._record("attribute", node.attr, node, values[0], Arguments([]))
                return result if node.attr == "T" else UNKNOWN
        return UNKNOWN

    def _call(self, node: tree.Call, values: list[Value]) -> Value:
        args = Arguments([])
        for written, value in zip(node.args, values[1:], strict=True):
            if written.keyword:
                args.keywords[written.keyword] = value
            else:
                args.positional.append(value)
        if isinstance(node.func, tree.Attribute) and isinstance(values[0], Array):
            return self._record("method", node.func.attr, node, values[0], args)
        if name := imported_name(node.func):
            result = self._record("call", name, node, UNKNOWN, args)
            return result if name.startswith("mxnet.") and "split" not in name else UNKNOWN
        owner, callee = getattr(self.activation.receiver, "cls", None), variable_of(node.func)
        is_own = callee and callee.binding.definitions == self.function.node.params[:1]
        if is_own and not (owner and owner.find(syntax.last_name(node))):
            return Array()
        if any(isinstance(each, Array) for each in values):
            self._record("run", "", node, UNKNOWN, args)
        return UNKNOWN

    def _record(
        self, kind: Kind, name: str, node: tree.Node, receiver: Value, args: Arguments
    ) -> Value:
        event = Event(self.activation.end, kind, name, node, self.activation, receiver, args)
        event.result = Array(event)
        self.events.append(event)
        return event.result
