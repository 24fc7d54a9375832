"""Loops in which Python reads or writes an array one element or one row at a time."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.arrays import indices_of, literal, rank_of
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.heat import is_net_run
from mxlint.analysis.program import Program, grouped
from mxlint.analysis.values import Array, Const, Items, Unknown, Value, sources_of
from mxlint.analysis.waiting import host_values
from mxlint.analysis.waiting.arrays import SCALAR_READS, array_read_by, is_guessed, is_real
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
    found.sort(
        key=lambda e: (
            e[0].activation.is_assumed,
            e[1].kind == "sync" and not reads_element(e[1]),
            e[1].index,
        )
    )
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
            if _goes_over_tested_list(loop):
                return None
            is_picked = _is_picked(sync.receiver, loop) or _looks_picked(sync, loop)
            return loop if is_picked else None
    return None


def _goes_over_tested_list(loop: Loop) -> bool:
    """`if isinstance(x, list): for each in x` is not taken when `x` is an array."""
    for frame in loop.chain(loop.activation):
        match frame.node:
            case tree.Call(func=func, args=[subject, classes]) if getattr(frame, "taken", False):
                names = syntax.walk([classes])
                is_list = any(bindings.is_builtin(each, "list", "tuple") for each in names)
                is_same = syntax.is_same_code(subject.value, getattr(loop.node, "iter", func))
                if bindings.is_builtin(func, "isinstance") and is_list and is_same:
                    return True
    return False


def _is_costly_read(program: Program, sync: Event, loop: Loop) -> bool:
    is_hot = program.hot(sync) is not None
    if not reads_element(sync) and not (is_hot and _is_costly_row(program, sync, loop)):
        return False
    is_shown = not is_hot and host_values.is_shown(program, sync, loop)
    return not (
        is_shown or _is_few(program, loop, sync) or host_values.is_handed_over(program, sync, loop)
    )


def reads_element(sync: Event) -> bool:
    """Also `int(x[i].asnumpy())`."""
    outer = bindings.parent_of(sync.node)
    call = bindings.parent_of(outer) if isinstance(outer, tree.Argument) else None
    is_number = isinstance(call, tree.Call) and bindings.is_builtin(call.func, "int", "float")
    return sync.name in SCALAR_READS or is_number


def _is_costly_row(program: Program, sync: Event, loop: Loop) -> bool:
    """The read of a row matters only if the loop does little else with it."""
    is_certain = not is_guessed(sync.receiver) and all(
        isinstance(each, Array | Unknown)
        for each in program.values_of(array_read_by(sync.node) or sync.node)
    )
    is_light = not program.frames_in(loop, Loop) and not host_values.steers(program, sync, loop)
    return sync.name in ("asnumpy", "tolist") and is_certain and is_light


def _is_few(program: Program, loop: Loop, access: Event) -> bool:
    """Whether the loop, with those like it around it, takes a handful of elements."""
    count = 1
    for each in program.heat.each_round(loop):
        if program.heat.kind(each) != "other" or each.activation is not loop.activation:
            break
        sources = [getattr(each.node, "iter", each.node)]
        if each is loop and isinstance(access.node, tree.Call):
            inner = syntax.walk([access.node])
            sources += (node.value for node in inner if isinstance(node, tree.Subscript))
        best = (_count_of_best(program, node, None) for node in sources)
        count *= each.count or next(filter(None, best), _FEW_ELEMENTS + 1)
    return count <= _FEW_ELEMENTS


def _count_of_best(
    program: Program, node: tree.Node, limit: tree.Node | None, depth: int = 0
) -> int | None:
    """The result of `topk`, or the start of a ranking, holds a few classes. 1 stands for few."""
    for origin in origins_of(program, node)[:1] if depth < 8 else ():
        match origin:
            case tree.Subscript(index=index):
                limit = index.upper if isinstance(index, tree.Slice) else limit
                return _count_of_best(program, origin.value, limit, depth + 1)
            case tree.Call(func=tree.Attribute(attr="topk" | "argsort" as name)):
                k = syntax.argument(origin, None, "k")
                count = literal(program, limit or k)
                return (count if type(count) is int else 1) if limit or name == "topk" else None
            case tree.Call(func=tree.Attribute(value=owner)) if not origin.args[1:]:
                return _count_of_best(program, owner, limit, depth + 1)
            case tree.Call(args=[*_, last]) if bindings.is_builtin(
                origin.func, "map", "enumerate", "list"
            ):
                return _count_of_best(program, last.value, limit, depth + 1)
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
    is_several = any(_selects_several(each) and not _is_element(each, loop) for each in parts)
    return not has_range and not is_several and loop in sources_of([given])


def _is_element(index: Value, loop: Loop) -> bool:
    """`labels[i]` as an index: an entry of an array that holds one number for each sample."""
    made = index.origin
    return made is not None and made.kind == "index" and _picks_one(made, loop)


def _selects_several(index: Value) -> bool:
    """Whether an index is an array, a list or a `slice` object."""
    maker = index.origin.name if index.origin else ""
    is_collection = maker in ("builtins.slice", "asnumpy") or maker.startswith("numpy.")
    return is_collection or bool(index.each(Array) or index.each(Items))


def _looks_picked(sync: Event, loop: Loop) -> bool:
    """`scores[i].asscalar()` on something that was passed in."""
    if not isinstance(sync.node, tree.Call):
        return False
    indexed = [
        each.value
        for each in syntax.walk([sync.node.func])
        if isinstance(each, tree.Subscript) and isinstance(each.index, tree.Name | tree.Collection)
    ]
    if sync.name in SCALAR_READS:
        return bool(indexed) and (isinstance(sync.receiver, Unknown) or sync.name == "asscalar")
    # A row, unless it is a list of arrays, which has no shape.
    header = syntax.walk([getattr(loop.node, "iter", sync.node)])
    sized = [e.value for e in header if isinstance(e, tree.Attribute) and e.attr == "shape"]
    return any(syntax.is_same_code(one, other) for one in indexed for other in sized)


def _is_costly_write(program: Program, write: Event, loop: Loop) -> bool:
    array, value = write.receiver, write.args.positional[1]
    if not isinstance(array, Array) or is_guessed(array) or write.frame.in_data:
        return False
    if program.heat.kind(loop) != "other" or _is_few(program, loop, write):
        return False
    made = array.origin
    is_picked = _picks_one(write, loop) or bool(
        made and made.kind == "index" and _picks_one(made, loop)
    )
    if not is_picked or not isinstance(write.node, tree.Subscript):
        return False
    if not all(isinstance(each, Array) for each in program.values_of(write.node.value)):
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
