"""Loops that pick single elements out of an array."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays.reads import is_real
from mxlint.analysis.arrays.shapes import indices_of
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow import bindings
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Items, Unknown, Value, sources_of
from mxlint.knowledge.waiting import READ_NO_ELEMENT, SCALAR_READS
from mxlint.source import tree


def picking_loop(program: Program, sync: Event) -> Loop | None:
    """The loop that picks one row or element of an array for this sync to read."""
    if sync.name in READ_NO_ELEMENT or not is_real(program, sync):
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


def _is_picked(value: Value, loop: Loop) -> bool:
    pending, seen = [value], set()
    while pending:
        made = pending.pop().origin
        if made is None or made in seen or made.kind == "run":
            continue
        seen.add(made)
        if made.kind == "index" and picks_one(made, loop):
            return True
        if made.index >= loop.index:
            pending += [each for each in (made.receiver, *made.args.all()) if each.each(Array)]
    return False


def picks_one(access: Event, loop: Loop) -> bool:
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
    return made is not None and made.kind == "index" and picks_one(made, loop)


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
