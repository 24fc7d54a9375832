"""How many iterations a loop has, where the code shows it."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import bindings
from mxlint.analysis.flow.arrays import literal, shape_of
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.heat import feeders
from mxlint.analysis.program import Program
from mxlint.analysis.values import Const
from mxlint.source import tree

_STOCK_ROWS = dict.fromkeys(("MNIST", "FashionMNIST", "CIFAR10", "CIFAR100"), 60_000)
_BATCHERS = {"DataLoader": 1, "NDArrayIter": 2}
"""With the position of `batch_size`."""
_KEEP_ALL_ROWS = (None, "dataset", "data", "label", "batch_size", "shuffle", "num_workers")


def most_iterations(program: Program, loop: Loop) -> int | None:
    """An upper bound, for data that has at least one row."""
    if not isinstance(loop.node, tree.For):
        return None
    given = (value for each in syntax.walk([loop.node.iter]) for value in program.values_of(each))
    if any(isinstance(each, Const) and each.is_default for each in given):
        return None
    is_range = bindings.is_builtin(getattr(loop.node.iter, "func", loop.node), "range", "xrange")
    return (loop.count if is_range else _length(program, loop.node.iter, 0)) or None


def is_never_empty(program: Program, loop: Loop) -> bool:
    """An iterator is empty when it has not been reset since its last pass."""
    is_used_up = any(each.kind == "iterator" for each in feeders(loop))
    return not is_used_up and most_iterations(program, loop) is not None


def _length(program: Program, node: tree.Node, depth: int) -> int | None:
    lengths = [
        _length_of_new(program, e, depth + 1) for e in origins_of(program, node) if depth < 8
    ]
    return max(filter(None, lengths)) if lengths and all(lengths) else None


def _length_of_new(program: Program, node: tree.Node, depth: int) -> int | None:
    events = program.events_at(node)
    if not isinstance(node, tree.Call) or not events:
        return _rows(program, node)
    name = events[0].short_name
    if name in _STOCK_ROWS and events[0].name.startswith("mxnet."):
        return _STOCK_ROWS[name]
    if name in ("transform", "transform_first") and isinstance(node.func, tree.Attribute):
        return _length(program, node.func.value, depth)
    if name not in ("enumerate", "tqdm", "ArrayDataset", *_BATCHERS) or not node.args:
        return _rows(program, node)
    if any(each.star or each.keyword not in _KEEP_ALL_ROWS for each in node.args):
        return None
    rows = _length(program, node.args[0].value, depth)
    batch_size = syntax.argument(node, _BATCHERS[name], "batch_size") if name in _BATCHERS else None
    size = literal(program, batch_size)
    return -(-rows // size) if rows and type(size) is int and size > 0 else rows


def _rows(program: Program, node: tree.Node) -> int | None:
    rows = next(iter(shape_of(program, node)), None)
    # A list that is written out may be changed later.
    return rows if isinstance(rows, int) and not isinstance(node, tree.Collection) else None
