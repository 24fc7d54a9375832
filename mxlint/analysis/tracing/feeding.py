"""Which steps of a forward method feed its results, and so are part of its graph."""

from __future__ import annotations

from mxlint.analysis.events import Activation, Event
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Value


def steps_of(program: Program, forward: Activation) -> list[Event]:
    """The child runs and operators of one call of a forward method, in the order that they run."""
    inside = program.events[forward.index : forward.end]
    own = (each for each in inside if each.frame.forward is forward)
    return [each for each in own if each.kind in ("run", "call") or each.name == "unroll"]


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


def ancestry(result: Value, forward: Activation) -> set[Value]:
    """The arrays that a value is computed from inside one call of a forward method."""
    pending = result.each(Array)
    found: set[Value] = set(pending)
    for array in pending:
        made = array.origin
        is_inside = made is not None and forward.index <= made.index < forward.end
        given = (made.receiver, *made.args.all()) if made and is_inside else ()
        held = {each for value in (*array.alternatives, *given) for each in value.contents()}
        fresh = [each for each in held - found if isinstance(each, Array)]
        found.update(fresh)
        pending += fresh
    return found
