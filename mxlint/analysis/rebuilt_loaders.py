"""Loaders and iterators that are built again and again."""

from __future__ import annotations

from mxlint.analysis.datasets import passes_over
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object, Value, sources_of


def epoch_loop_around(program: Program, loader: Object) -> Loop | None:
    """The loop that builds this loader anew in each round, although nothing about it changes."""
    for loop in program.heat.each_round(loader.origin.frame)[:1]:
        is_repeated = program.heat.kind(loop) in ("epoch", "short", "other") and loop.count != 1
        is_used = any(loop in each.loops for each in passes_over(program, loader))
        if is_repeated and is_used and not _varies(program, loader.origin, loop, set()):
            return loop
    return None


def _varies(program: Program, made: Event, loop: Loop, seen: set[Value]) -> bool:
    given = [made.receiver, *made.args.all()]
    if any(each is loop or each.index >= loop.index for each in sources_of(given)):
        return True
    for value in (each for argument in given for each in argument.contents()):
        if value in seen:
            continue
        seen.add(value)
        if any(_changes(event) and loop in event.frame.loops for event in program.done_to(value)):
            return True
        origin = value.origin
        if origin is None or loop not in origin.frame.loops:
            continue
        if not isinstance(value, Object) or _varies(program, origin, loop, seen):
            return True
    return False


def _changes(event: Event) -> bool:
    is_setter = event.kind == "method" and event.name.startswith(("set_", "shuffle", "reset"))
    return not event.frame.in_data and (event.kind == "store" or is_setter)
