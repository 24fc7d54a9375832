"""The steps of a forward method whose first result a graph may keep, unnoticed in a test run.

MXNet 1.x traces with symbols, which have no sizes or values, so only Python's own results can
be kept. MXNet 2.0 traces with arrays, so an operator may also keep the first batch's size.
"""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import indices_of, integer_of
from mxlint.analysis.values import Array, Block, Function, Items, Object, Value
from mxlint.knowledge.arrays import OPERATOR_MODULES
from mxlint.knowledge.devices import DEVICE_KEYWORDS
from mxlint.knowledge.python import LIST_METHODS
from mxlint.knowledge.tracing import SEE_NO_VALUES
from mxlint.source import tree


def doubt_about(program: Program, event: Event) -> Hazard | None:
    """A hazard whose text a fix must assume about the event; None if it is known to be harmless."""
    if event.kind == "run":
        owner = event.frame.forward.receiver if event.frame.forward else None
        is_child = isinstance(owner, Block) and _whole(event.receiver) in owner.family()
        return None if is_child else hazard(event, "doubt", "runs a part of this net")
    if _is_operator(event):
        if any(each.each(Function) for each in event.args.all()):
            return hazard(event, "doubt", "is given only functions that can be traced")
        if program.version < (2, 0):
            differs = _differs_in_graph(event)
            return hazard(event, "doubt", "gives the same in a graph") if differs else None
        return None if _keeps_no_size(event) else hazard(event, "doubt", "keeps no size of a batch")
    if event.kind in ("call", "method") and not _is_plain_python(event):
        return hazard(event, "doubt", "gives the same on every call")
    return None


def _whole(block: Value) -> Value:
    """The library net that a piece such as `net.features` comes from; else the block itself."""
    return _whole(block.part_of) if isinstance(block, Block) and block.part_of else block


def _is_operator(event: Event) -> bool:
    if event.kind == "call":
        return event.name.startswith(OPERATOR_MODULES)
    return event.kind in ("method", "index") and isinstance(event.receiver, Array)


def _differs_in_graph(event: Event) -> bool:
    """Whether `knowledge/` says that this operator gives other results in a graph on 1.x."""
    row = knowledge.function(event.name) or knowledge.method("nd", event.name)
    return row is not None and row.symbolic_parameters is not None and 1 not in row.traces


def _keeps_no_size(event: Event) -> bool:
    if event.kind == "index":
        return _is_size_independent_index(event)
    row = knowledge.function(event.name) or knowledge.method("np", event.name)
    is_placed = not DEVICE_KEYWORDS.isdisjoint(event.args.keywords)
    return row is not None and 2 in row.traces and not is_placed  # 2 is MXNet 2.0


def _is_size_independent_index(event: Event) -> bool:
    """In a graph, `x[1:]` and `x[-1]` keep the first batch's size. `x[0]` and `x[:, 1]` do not."""
    if not isinstance(event.node, tree.Subscript) or event.name == "iteration":
        return False
    first, *rest = indices_of(event.node)
    is_whole = isinstance(first, tree.Slice) and not any(first.children())
    row = integer_of(first)
    bounds: list[tree.Node] = []
    for part in rest:
        bounds += part.children() if isinstance(part, tree.Slice) else [part]
    return (is_whole or (row is not None and row >= 0)) and None not in map(integer_of, bounds)


def _is_plain_python(call: Event) -> bool:
    receiver = call.receiver
    if isinstance(receiver, Function) or call.name in SEE_NO_VALUES:
        return True
    if isinstance(receiver, Items):
        return call.name in LIST_METHODS
    if isinstance(receiver, Object):
        return receiver.kind == "parameter" and call.name == "data"
    rows = rows_for(call)
    is_plain = not any(isinstance(each, Array | Object) for each in call.args.contents())
    return bool(rows) and all(row.is_pure for row in rows) and is_plain
