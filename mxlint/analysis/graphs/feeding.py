"""Which steps of a forward method feed its results, and so are part of its graph."""

from __future__ import annotations

from mxlint.analysis.events import Activation, Event
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Value


def steps_of(program: Program, forward: Activation) -> list[Event]:
    """The child runs and operators of one call of a forward method, in the order that they run."""
    inside = program.events[forward.index : forward.end]
    return [e for e in inside if e.frame.forward is forward and e.kind in ("run", "call")]


def feeding_order(program: Program, forward: Activation) -> list[Event]:
    """The events that its results are computed from, each after those that feed it."""
    runs = [each for each in steps_of(program, forward) if each.kind == "run"]
    found: dict[Event, None] = {}
    seen: set[Value] = set()

    def visit(value: Value) -> None:
        for array in value.contents():
            if not isinstance(array, Array) or array in seen:
                continue
            seen.add(array)
            for each in array.alternatives:
                visit(each)
            made = None if array.alternatives else array.origin
            if made and forward.index <= made.index < forward.end:
                if made.frame.forward is not forward:
                    made = next((e for e in reversed(runs) if e.index <= made.index), made)
                for given in (made.receiver, *made.args.all()):
                    visit(given)
                found[made] = None

    for result in forward.returned:
        visit(result)
    return list(found)


def ancestry(result: Value, forward: Activation) -> list[Value]:
    """The arrays that a value is computed from inside one call of a forward method."""
    found: list[Value] = list(result.each(Array))
    for array in found:
        made = array.origin
        is_inside = made is not None and forward.index <= made.index < forward.end
        given = (made.receiver, *made.args.all()) if made and is_inside else ()
        inputs = (*getattr(array, "alternatives", ()), *given)
        held = dict.fromkeys(each for value in inputs for each in value.contents())
        found += [each for each in held if isinstance(each, Array) and each not in found]
    return found
