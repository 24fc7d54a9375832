"""What a loop goes over, and what it gets in each iteration."""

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

_LARGEST_TUPLE = 5
"""`varying` leaves tuples alone that are longer, or more deeply nested, than this."""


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
            return Object("parameter", "", iterable.origin, wraps=iterable.wraps)
        case Table() if not iterable.rest:
            return join([Const(key) for key in iterable.entries])
        case Either():
            options = [each for each in iterable.options() if not isinstance(each, Const)]
            return join([element_of(machine, each, node) for each in options])
        case Unknown():
            return Unknown(iterable.sources, iterable.library)
    return UNKNOWN


def varying(value: Value, loop: Loop, depth: int = 0) -> Value:
    """The value with the loop added to its sources, which marks it as new in each iteration."""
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
        case Items() if (value.is_tuple or value.over) and max(
            len(value.items), depth
        ) <= _LARGEST_TUPLE:
            items = [varying(item, loop, depth + 1) for item in value.items]
            copy = Items(items, value.is_exact, value.over, value.is_tuple)
            copy.length = value.length
            return copy
        case Object() if value.kind == "batch":
            for name, held in value.attributes.items():
                if isinstance(held, Items):
                    value.attributes[name] = Items([varying(held.element(), loop)], is_exact=False)
    return value


def underlying(iterable: Value) -> list[Value]:
    """The iterable and those that it wraps: for `enumerate(zip(a, b))`, also `a` and `b`."""
    found = list(iterable.options())
    for each in found:
        if isinstance(each, Items) and each.over:
            found.extend(option for option in each.over.options() if option not in found)
    return found


def length_of(iterable: Value) -> int | None:
    lengths = [each.length if isinstance(each, Items) else None for each in iterable.options()]
    return None if None in lengths else max(length or 0 for length in lengths)


def pair(*parts: Value) -> Items:
    return Items(list(parts), is_tuple=True)


def stream(element: Value, over: Value | None = None) -> Items:
    """A sequence whose items all look like `element`, and that is as long as `over`."""
    made = Items([element], is_exact=False, over=over)
    made.length = length_of(over) if over else None
    return made
