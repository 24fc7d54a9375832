"""Loops in which Python reads or writes an array one element or one row at a time."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow.arrays import indices_of, rank_of
from mxlint.analysis.heat import is_net_run
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.program import Program, grouped
from mxlint.analysis.values import Array, Const, Items, Unknown, Value, constant, sources_of
from mxlint.analysis.waiting import host_values
from mxlint.analysis.waiting.arrays import SCALAR_READS, is_guessed, is_real
from mxlint.source import tree

_FEW_ELEMENTS = 16
_HOST_LIBRARIES = ("builtins", "math", "random", "numpy")
FROM_HOST = ("mxnet.nd.array", "mxnet.np.array")


class ElementLoop(NamedTuple):
    loop: Loop
    accesses: list[Event]
    """Syncs and item assignments, one for each place. The first is the one to report."""


def element_loops(program: Program) -> list[ElementLoop]:
    found = [
        (loop, event)
        for event in program.find("sync")
        if (loop := picking_loop(program, event)) and _is_costly_read(program, event, loop)
    ]
    found += [
        (loop, event)
        for event in program.find("set-item")
        for loop in program.heat.each_round(event.frame)[:1]
        if _is_costly_write(program, event, loop)
    ]
    # Rows come last: reading them is the lesser fault.
    found.sort(key=lambda e: (e[0].activation.is_assumed, e[1].name == "asnumpy", e[1].index))
    loops = []
    for pairs in grouped((loop.node, (loop, event)) for loop, event in found).values():
        by_place = grouped((event.node, event) for _, event in pairs)
        loops.append(ElementLoop(pairs[0][0], [events[0] for events in by_place.values()]))
    return loops


def picking_loop(program: Program, sync: Event) -> Loop | None:
    """The loop that picks one row or element of an array for this sync to read."""
    if sync.name in ("wait_to_read", "save", "metric") or not is_real(program, sync):
        return None
    for loop in program.heat.each_round(sync.frame):
        if program.heat.kind(loop) == "other" and loop in sync.receiver.sources:
            is_picked = _is_picked(sync.receiver, loop) or _looks_picked(sync)
            return loop if is_picked else None
    return None


def _is_costly_read(program: Program, sync: Event, loop: Loop) -> bool:
    is_hot = program.hot(sync) is not None
    if sync.name not in SCALAR_READS and not (is_hot and sync.name in ("asnumpy", "tolist")):
        return False
    is_shown = not is_hot and host_values.is_shown(program, sync, loop)
    return not (
        is_shown or _is_few(program, loop) or host_values.is_handed_over(program, sync, loop)
    )


def _is_few(program: Program, loop: Loop) -> bool:
    """Whether the loop, with those like it around it, takes a handful of elements."""
    count = 1
    for each in program.heat.each_round(loop):
        if program.heat.kind(each) != "other":
            break
        count *= each.count or _count_of_best(program, each) or _FEW_ELEMENTS + 1
    return count <= _FEW_ELEMENTS


def _count_of_best(program: Program, loop: Loop) -> int | None:
    """A loop over the result of `topk`, or the start of a ranking, takes a few classes."""
    for made in filter(None, (each.origin for each in underlying(loop.iterable))):
        limit = made.args.keywords.get("k")
        while made.kind in ("index", "method") and made.name != "topk" and made.receiver.origin:
            index = made.node.index if isinstance(made.node, tree.Subscript) else None
            if isinstance(index, tree.Slice) and index.upper:
                limit = next(iter(program.values_of(index.upper)), Unknown())
            made = made.receiver.origin
        if made.short_name == "topk" or (made.short_name == "argsort" and limit):
            count = constant(limit or made.args.keywords.get("k"))
            return count if type(count) is int else 1
    return None


def _is_picked(value: Value, loop: Loop) -> bool:
    pending, seen = [value], set()
    while pending:
        made = pending.pop().origin
        if made is None or made in seen or made.kind == "run":
            continue
        seen.add(made)
        if made.kind == "index" and _picks_one(made, loop):
            return True
        if made.index >= loop.index:
            pending += [each for each in (made.receiver, *made.args.all()) if each.each(Array)]
    return False


def _picks_one(access: Event, loop: Loop) -> bool:
    """Whether an index or item assignment takes another row or element in each iteration."""
    if access.name == "iteration":
        return syntax.contains(getattr(loop.node, "iter", access.node), access.node)
    indices = indices_of(access.node) if isinstance(access.node, tree.Subscript) else []
    has_range = any(isinstance(each, tree.Slice) and (each.lower or each.upper) for each in indices)
    given = access.args.positional[0]
    parts = given.items if isinstance(given, Items) and given.is_tuple else [given]
    return not has_range and not any(map(_selects_several, parts)) and loop in sources_of([given])


def _selects_several(index: Value) -> bool:
    """Whether an index is an array, a list or a `slice` object."""
    maker = index.origin.name if index.origin else ""
    is_collection = maker in ("builtins.slice", "asnumpy") or maker.startswith("numpy.")
    return is_collection or bool(index.each(Array) or index.each(Items))


def _looks_picked(sync: Event) -> bool:
    """`scores[i].asscalar()` on something that was passed in."""
    if sync.name not in SCALAR_READS or not isinstance(sync.node, tree.Call):
        return False
    is_passed_in = isinstance(sync.receiver, Unknown) or sync.name == "asscalar"
    return is_passed_in and any(
        isinstance(each, tree.Subscript) and isinstance(each.index, tree.Name | tree.Collection)
        for each in syntax.walk([sync.node.func])
    )


def _is_costly_write(program: Program, write: Event, loop: Loop) -> bool:
    array, value = write.receiver, write.args.positional[1]
    if not isinstance(array, Array) or is_guessed(array) or write.frame.in_data:
        return False
    if program.heat.kind(loop) != "other" or _is_few(program, loop):
        return False
    made = array.origin
    is_picked = _picks_one(write, loop) or bool(
        made and made.kind == "index" and _picks_one(made, loop)
    )
    if not is_picked or not isinstance(write.node, tree.Subscript):
        return False
    fixed_axes = sum(not isinstance(each, tree.Slice) for each in indices_of(write.node))
    is_number = isinstance(value, Const) or getattr(value, "library", "") in _HOST_LIBRARIES[:3]
    is_host_row = getattr(value, "library", "") == "numpy" or (
        value.origin is not None and value.origin.name in FROM_HOST
    )
    is_element = is_number or rank_of(program, write.node.value) == fixed_axes
    return is_element or (is_host_row and not _does_heavier_work(program, loop))


def _does_heavier_work(program: Program, loop: Loop) -> bool:
    """Beside decoding a picture or running a net, the write of one row costs nothing."""
    return any(
        is_net_run(each)
        or (each.kind == "call" and not each.name.startswith((*_HOST_LIBRARIES, *FROM_HOST)))
        for each in program.inside(loop)
    )
