"""What is changed in place, so that every name and view of it shows the change."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.values import Array, Block, Value, constant
from mxlint.source import tree

CHANGES = knowledge.words("""
    append extend insert pop update add clear setdefault remove reverse popitem discard popleft
    appendleft
""")
"""Methods of lists, sets and dictionaries."""
_CHANGES_RECEIVER = CHANGES | {"fill", "sort"}
_VIEWS = knowledge.words("""
    reshape flatten squeeze expand_dims detach as_in_context as_in_ctx to_device as_np_ndarray
    as_nd_ndarray transpose T
""")


def changed_by(statement: tree.Node) -> list[tree.Node]:
    """The expressions whose contents a statement may change; `+=` does so unless on a number."""
    written = syntax.targets(statement)
    if isinstance(statement, tree.Simple) and statement.kind == "del":
        written = statement.values
    found = [each.value for each in written if isinstance(each, tree.Subscript)]
    if isinstance(statement, tree.AugAssign):
        found.append(statement.target)
    call = statement.value if isinstance(statement, tree.Expr | tree.Assign) else None
    if isinstance(call, tree.Call):
        name = call.func.text.rpartition(".")[2]
        if given := syntax.argument(call, 0 if name in ("copyto", "shuffle") else None, "out"):
            found.append(given.value)
        elif isinstance(call.func, tree.Attribute) and name in _CHANGES_RECEIVER:
            found.append(call.func.value)
    return list(map(container_of, found))


def container_of(target: tree.Node) -> tree.Node:
    while isinstance(target, tree.Subscript):
        target = target.value
    return target


def changed_in(body: list[tree.Node]) -> Iterator[tree.Node]:
    for statement in syntax.statements(body):
        yield from changed_by(statement)


def overwritten(events: Iterable[Event]) -> set[Event]:
    """The makers of the arrays that these events write into, directly or through a view."""
    return makers_of(array for event in events for array in _written_by(event))


def makers_of(arrays: Iterable[Value]) -> set[Event]:
    """The events that made these arrays, and those that they may be views of."""
    pending, found = list(arrays), set()
    while pending:
        for array in pending.pop().each(Array):
            if (made := array.origin) and made not in found:
                found.add(made)
                pending += shares_memory_with(made)
    return found


def _written_by(event: Event) -> list[Value]:
    if event.kind in ("set-item", "augment"):
        return [event.receiver]
    if event.kind == "method" and event.name == "copyto":
        return event.args.positional[:1]
    return [event.args.keywords["out"]] if "out" in event.args.keywords else []


def shares_memory_with(made: Event) -> list[Value]:
    """The inputs that the result may be a view of, or simply be."""
    keywords, owner = made.args.keywords, made.receiver
    if "out" in keywords:
        return [keywords["out"]]
    if made.kind == "run" and isinstance(owner, Block):
        may_pass_on = owner.cls or "Lambda" in owner.name
        is_empty = owner.name in knowledge.CONTAINERS and not owner.added
        return made.args.positional if may_pass_on or is_empty else []
    is_uncopied = "copy" in keywords and constant(keywords["copy"]) is not True
    return [owner] if made.kind == "index" or made.name in _VIEWS or is_uncopied else []
