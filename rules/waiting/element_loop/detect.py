"""Loops in which Python reads or writes an array one element or one row at a time."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import literal
from mxlint.analysis.arrays.reads import array_read_by, is_always_array, is_guessed
from mxlint.analysis.arrays.shapes import rank_of
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.loops.heat import is_net_run
from mxlint.analysis.program import Program, grouped
from mxlint.analysis.values import Array, Const, Unknown
from mxlint.knowledge.arrays import FROM_HOST
from mxlint.knowledge.python import SCALAR_LIBRARIES
from mxlint.knowledge.waiting import SCALAR_READS, WHOLE_READS
from mxlint.source import tree

from .._shared import host_values
from .._shared.picking import is_picked_item, picking_loop, picks_one

_FEW_ELEMENTS = 16
_DEEPEST_SEARCH = 8


class ElementLoop(NamedTuple):
    loop: Loop
    accesses: list[Event]
    """The reads and writes, one for each place in the source. The first is reported."""


def element_loops(program: Program) -> list[ElementLoop]:
    found = [
        (loop, event)
        for event in program.find("sync")
        if (loop := picking_loop(program, event)) and _is_costly_read(program, event, loop)
    ]
    found += [
        (loop, event)
        for event in program.find("set-item")
        for loop in program.heat.loops_repeating(event.frame)[:1]
        if _is_costly_write(program, event, loop)
    ]
    found.sort(key=lambda pair: _reporting_order(*pair))
    loops = []
    for pairs in grouped((loop.node, (loop, event)) for loop, event in found).values():
        by_place = grouped((event.node, event) for _, event in pairs)
        loops.append(ElementLoop(pairs[0][0], [events[0] for events in by_place.values()]))
    return loops


def _reporting_order(loop: Loop, access: Event) -> tuple[bool, bool, int]:
    """A sort key: real calls before made-up ones, and the cheaper reads of whole rows last."""
    reads_row = access.kind == "sync" and not reads_element(access)
    return loop.activation.is_assumed, reads_row, access.index


def _is_costly_read(program: Program, sync: Event, loop: Loop) -> bool:
    is_hot = program.hot(sync) is not None
    if not reads_element(sync) and not (is_hot and _is_costly_row(program, sync, loop)):
        return False
    is_shown = not is_hot and host_values.is_shown(program, sync, loop)
    return not (
        is_shown or _is_few(program, loop, sync) or host_values.is_handed_over(program, sync, loop)
    )


def reads_element(sync: Event) -> bool:
    """Whether the sync reads one number, as `x.asscalar()` and `int(x.asnumpy())` do."""
    return sync.name in SCALAR_READS or bindings.is_passed_to(sync.node, "int", "float")


def _is_costly_row(program: Program, sync: Event, loop: Loop) -> bool:
    """Whether a whole row is surely read, in a loop that does so little else that it matters."""
    is_certain = not is_guessed(sync.receiver) and all(
        isinstance(each, Array | Unknown)
        for each in program.values_of(array_read_by(sync.node) or sync.node)
    )
    is_light = not program.frames_in(loop, Loop) and not host_values.steers(program, sync, loop)
    return sync.name in WHOLE_READS and is_certain and is_light


def _is_few(program: Program, loop: Loop, access: Event) -> bool:
    """Whether the loop, with the loops of heat "other" around it, takes only a few elements."""
    count = 1
    for each in program.heat.loops_repeating(loop):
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
    """The 5 of `x.topk(k=5)` or `x.argsort()[:5]`; 1 if it is unknown; None for other code.

    `limit` is the upper bound of a slice that the search has already passed through.
    """
    for origin in origins_of(program, node)[:1] if depth < _DEEPEST_SEARCH else ():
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


def _is_costly_write(program: Program, write: Event, loop: Loop) -> bool:
    array, value = write.receiver, write.args.positional[1]
    if not isinstance(array, Array) or is_guessed(array) or write.frame.in_data:
        return False
    if program.heat.kind(loop) != "other" or _is_few(program, loop, write):
        return False
    is_picked = picks_one(write, loop) or is_picked_item(array, loop)
    if not is_picked or not isinstance(write.node, tree.Subscript):
        return False
    if not is_always_array(program, write.node.value):
        return False
    fixed_axes = sum(not isinstance(each, tree.Slice) for each in syntax.indices_of(write.node))
    library = getattr(value, "library", "")
    is_number = isinstance(value, Const) or library in SCALAR_LIBRARIES
    is_host_row = library == "numpy" or bool(value.origin and value.origin.name in FROM_HOST)
    is_element = is_number or rank_of(program, write.node.value) == fixed_axes
    return is_element or (is_host_row and not _does_heavier_work(program, loop))


def _does_heavier_work(program: Program, loop: Loop) -> bool:
    """Whether the loop runs a net or calls a library, beside which one row costs nothing."""
    cheap = (*SCALAR_LIBRARIES, "numpy", *FROM_HOST)
    events = program.inside(loop)
    return any(is_net_run(e) or (e.kind == "call" and not e.name.startswith(cheap)) for e in events)
