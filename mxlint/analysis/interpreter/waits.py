"""The waits for the engine that hide in ordinary Python: truth tests and text."""

from __future__ import annotations

from mxlint.analysis.events import Event
from mxlint.analysis.interpreter.machine import Machine
from mxlint.analysis.values import Array, Unknown, Value, sources_of
from mxlint.source import tree


def holds_data(value: Value) -> bool:
    """Whether this is an array with values, unlike a Symbol."""
    return isinstance(value, Array) and value.style != "sym"


def is_synced(value: Value) -> bool:
    """Whether the value is computed from the result of a sync, such as `x.asnumpy()`."""
    return any(isinstance(each, Event) and each.kind == "sync" for each in sources_of([value]))


def test_truth(machine: Machine, node: tree.Node) -> Value:
    value = machine.eval(node)
    return machine.sync("truth test", node, value) if holds_data(value) else value


def show(machine: Machine, values: list[Value], node: tree.Node, how: str) -> Value:
    """Turn values into text, which waits for the arrays among them."""
    certain = (value for value in values if len(value.options()) == 1)
    arrays = [held for value in certain for held in value.contents() if holds_data(held)]
    synced = [machine.sync(how, node, array) for array in arrays]
    return Unknown(sources_of([*values, *synced]), "builtins")
