"""What a loop goes over, and what it gets each time round."""

from __future__ import annotations

from mxlint.analysis.events import Loop
from mxlint.analysis.interpreter.machine import Machine
from mxlint.analysis.values import (
    UNKNOWN,
    Array,
    Block,
    Const,
    Either,
    Items,
    Object,
    Table,
    Unknown,
    Value,
    join,
)
from mxlint.source import tree

_SMALL = 6


def element_of(machine: Machine, iterable: Value, node: tree.Node) -> Value:
    match iterable:
        case Items():
            return iterable.element()
        case Array():
            event = machine.record("index", "iteration", node, iterable)
            event.result = Array(event, iterable.sources, iterable.style, iterable.device)
            return event.result
        case Block():
            return join(iterable.added or iterable.children())
        case Object() if iterable.kind == "loader":
            return Array(device=iterable)
        case Object() if iterable.kind == "iterator":
            batch = Object("batch", "mxnet.io.DataBatch", iterable.origin)
            for name in ("data", "label"):
                batch.attributes[name] = Items([Array(device=iterable)], is_exact=False)
            return batch
        case Object() if iterable.kind == "parameters":
            parameter = Object("parameter", "", iterable.origin)
            parameter.wraps = iterable.wraps
            return parameter
        case Table() if not iterable.rest:
            return join([Const(key) for key in iterable.entries])
        case Either():
            options = [each for each in iterable.options() if not isinstance(each, Const)]
            return join([element_of(machine, each, node) for each in options])
        case Unknown():
            return Unknown(iterable.sources, iterable.library)
    return UNKNOWN


def varying(value: Value, loop: Loop, depth: int = 0) -> Value:
    """The value, marked as different each time round the loop."""
    match value:
        case Array():
            array = Array(value.origin, value.sources | {loop}, value.style, value.device)
            array.alternatives = (value,)
            return array
        case Unknown():
            return Unknown(value.sources | {loop}, value.library, value.origin)
        case Const():
            return Unknown(frozenset({loop}))
        case Either():
            return join([varying(each, loop, depth) for each in value.options()])
        case Items() if (value.is_tuple or value.over) and len(value.items) < _SMALL > depth:
            copy = Items([varying(each, loop, depth + 1) for each in value.items], value.is_exact)
            copy.over, copy.is_tuple, copy.length = value.over, value.is_tuple, value.length
            return copy
        case Object() if value.kind == "batch":
            for name, held in value.attributes.items():
                if isinstance(held, Items):
                    value.attributes[name] = Items([varying(held.element(), loop)], is_exact=False)
    return value


def underlying(iterable: Value) -> list[Value]:
    """The iterable and all that it has one item for, through `enumerate`, `zip` and the like."""
    found = list(iterable.options())
    for each in found:
        if isinstance(each, Items) and each.over:
            found.extend(option for option in each.over.options() if option not in found)
    return found


def length_of(iterable: Value) -> int | None:
    lengths = [each.length if isinstance(each, Items) else None for each in iterable.options()]
    return None if None in lengths else max(length or 0 for length in lengths)


def pair(*parts: Value) -> Items:
    made = Items(list(parts))
    made.is_tuple = True
    return made


def stream(element: Value, over: Value | None = None) -> Items:
    """A sequence with one such element for each item of `over`."""
    made = Items([element], is_exact=False, over=over)
    made.length = length_of(over) if over else None
    return made
