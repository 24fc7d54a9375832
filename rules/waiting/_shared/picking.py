"""Loops that pick single elements out of an array."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays.reads import is_real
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
    for loop in program.heat.loops_repeating(sync.frame):
        if program.heat.kind(loop) == "other" and loop in sync.receiver.sources:
            if _goes_over_tested_list(loop):
                return None
            is_picked = _is_computed_from_pick(sync.receiver, loop) or _looks_picked(sync, loop)
            return loop if is_picked else None
    return None


def _goes_over_tested_list(loop: Loop) -> bool:
    """Whether the loop is `for each in x` under `if isinstance(x, list)`, so `x` is no array."""
    for frame in loop.chain(loop.activation):
        match frame.node:
            case tree.Call(func=func, args=[subject, classes]) if getattr(frame, "taken", False):
                names = syntax.walk([classes])
                is_list = any(bindings.is_builtin(each, "list", "tuple") for each in names)
                is_same = syntax.is_same_code(subject.value, getattr(loop.node, "iter", func))
                if bindings.is_builtin(func, "isinstance") and is_list and is_same:
                    return True
    return False


def _is_computed_from_pick(value: Value, loop: Loop) -> bool:
    pending, seen = [value], set()
    while pending:
        origin = pending.pop().origin
        if origin is None or origin in seen or origin.kind == "run":
            continue
        seen.add(origin)
        if origin.kind == "index" and picks_one(origin, loop):
            return True
        if origin.index >= loop.index:
            pending += [each for each in (origin.receiver, *origin.args.all()) if each.each(Array)]
    return False


def picks_one(access: Event, loop: Loop) -> bool:
    """Whether an index or item assignment takes one row or element, a new one each iteration."""
    if access.name == "iteration":
        return syntax.contains(getattr(loop.node, "iter", access.node), access.node)
    indices = syntax.indices_of(access.node) if isinstance(access.node, tree.Subscript) else []
    has_range = any(isinstance(each, tree.Slice) and (each.lower or each.upper) for each in indices)
    index = access.args.positional[0]
    parts = index.items if isinstance(index, Items) and index.is_tuple else [index]
    is_several = any(_selects_several(part) and not is_picked_item(part, loop) for part in parts)
    return not has_range and not is_several and loop in sources_of([index])


def is_picked_item(value: Value, loop: Loop) -> bool:
    """Whether the value is like `labels[i]`: a different row or element in each iteration."""
    origin = value.origin
    return origin is not None and origin.kind == "index" and picks_one(origin, loop)


def _selects_several(index: Value) -> bool:
    """Whether an index is an array, a list or a `slice` object."""
    maker = index.origin.name if index.origin else ""
    is_collection = maker in ("builtins.slice", "asnumpy") or maker.startswith("numpy.")
    return is_collection or bool(index.each(Array) or index.each(Items))


def _looks_picked(sync: Event, loop: Loop) -> bool:
    """Whether the read is written like `scores[i].asscalar()`, for a value of unknown origin."""
    if not isinstance(sync.node, tree.Call):
        return False
    indexed = [
        each.value
        for each in syntax.walk([sync.node.func])
        if isinstance(each, tree.Subscript) and isinstance(each.index, tree.Name | tree.Collection)
    ]
    if sync.name in SCALAR_READS:
        return bool(indexed) and (isinstance(sync.receiver, Unknown) or sync.name == "asscalar")
    # `x[i].asnumpy()` reads a row if the loop's header uses `x.shape`. A list has no shape.
    header = syntax.walk([getattr(loop.node, "iter", sync.node)])
    sized = [e.value for e in header if isinstance(e, tree.Attribute) and e.attr == "shape"]
    return any(syntax.is_same_code(one, other) for one in indexed for other in sized)
