from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Guard, Loop, is_from_run
from mxlint.analysis.flow.bindings import binding_of, variable_of
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.interpreter.gluon import transform_of
from mxlint.analysis.loaders.datasets import (
    chain,
    fetch_of,
    is_array,
    is_plain_arrays,
    option_of,
    sample_events,
)
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Block, Const, Function, Object, Value, constant
from mxlint.knowledge import data
from mxlint.source import tree

_FEWEST_ROWS = 8


def row_reads(program: Program, dataset: Object) -> list[tree.Subscript] | None:
    """The `array[index]` reads in a data set's `__getitem__`; None if the index has other uses."""
    getter = dataset.cls.find("__getitem__") if dataset.cls else None
    if not isinstance(getter, Function) or len(getter.node.params) != 2:
        return None
    found = []
    for use in uses_of(program, getter.node.params[1]):
        if use.kind != "operand" or not isinstance(use.site, tree.Subscript):
            return None
        if not program.gives_only(use.site.value, is_array):
            return None
        found.append(use.site)
    return found or None


def per_sample_work(program: Program, loader: Object) -> Event | None:
    """What makes the loader call operators for each sample, where once a batch would do.

    Returns the call that adds a transform, builds the user's own data set, or builds the loader.
    """
    is_single = constant(option_of(loader, "batch_size")) == 1
    if is_single or option_of(loader, "batchify_fn") or not loader.wraps:
        return None
    datasets = chain(loader.wraps)
    working = [each for each in datasets if transform_of(each) or each.cls]
    if not working:
        is_sampled = option_of(loader, "sampler") or option_of(loader, "batch_sampler")
        return loader.origin if _has_mxnet_rows(loader) and not is_sampled else None
    bases = [dataset for dataset in datasets if not dataset.wraps]
    reads = [row_reads(program, base) if base.cls else _stock_reads(base) for base in bases]
    fetch = fetch_of(program, loader)
    if not bases or None in reads or fetch is None:
        return None
    transforms = filter(None, map(transform_of, working))
    if not all(_is_understood(option) for each in transforms for option in each.options()):
        return None
    if program.frames_in(fetch, Loop) or not all(map(_is_setting, program.frames_in(fetch, Guard))):
        return None
    rows = {node for each in reads for node in each or ()}
    events = sample_events(program, loader)
    if not all(each.node in rows or _is_batchable(each) for each in events):
        return None
    return working[0].origin if any(isinstance(each.result, Array) for each in events) else None


def _is_setting(guard: Guard) -> bool:
    """Whether the branch is the same for all samples, as in `if self.transform is not None:`."""
    return all(isinstance(each, Const | Function | Block) for each in guard.test.options())


def _stock_reads(dataset: Object) -> list[tree.Subscript] | None:
    """`[]` if this library data set just indexes arrays; None if it may fetch samples otherwise.

    The list is for the user's `array[index]` reads (see `row_reads`), and a library class has none.
    """
    is_simple = dataset.name == "SimpleDataset" and all(map(is_array, dataset.origin.args.all()))
    return [] if is_simple or data.ARRAY_BACKED.fullmatch(dataset.api) else None


def _has_mxnet_rows(loader: Object) -> bool:
    """Whether each sample is cut out of an MXNet array, which takes an operator call."""
    dataset = loader.wraps
    if isinstance(dataset, Object) and is_plain_arrays(loader):
        return isinstance(dataset.origin.args.positional[0], Array)
    return isinstance(dataset, Array)


def _is_understood(transform: Value) -> bool:
    """Whether the transform is the project's function, or library blocks that accept a batch."""
    if isinstance(transform, Block):
        is_stock = not transform.cls and transform.name in data.BATCHABLE
        return is_stock and all(map(_is_understood, transform.added))
    return isinstance(transform, Function)


def _is_batchable(event: Event) -> bool:
    """Whether this step of a transform can also be applied to a whole batch."""
    if event.kind == "augment":
        made = event.receiver.origin
        is_copy = made is not None and made.frame.in_data and made.kind != "index"
        return is_copy and event.name in ("+", "-", "*", "/")
    if event.kind == "operator":
        return event.name in ("+", "-", "*", "/")
    if event.kind == "call" and event.short_name == "array":
        # `array([label])` would put the new axis before the batch's.
        argument = syntax.argument(event.node, 0)
        items = (item for value in event.args.all()[:1] for item in value.contents())
        if argument and isinstance(argument.value, tree.Collection):
            return all(isinstance(item, Const) for item in items)
        return argument is not None
    return event.kind in ("call", "method", "run") and event.short_name in data.BATCHABLE


class StackedRows(NamedTuple):
    event: Event
    array: tree.Node
    indices: tree.Node


def stacked_rows(program: Program) -> Iterator[StackedRows]:
    """Each `stack(*[array[i] for i in indices])` in a loop, outside any net."""
    for call in program.find("call", "mxnet.nd.stack", "mxnet.np.stack"):
        is_repeated = (
            program.hot(call) or call.frame.in_data or program.heat.loops_repeating(call.frame)
        )
        axis = call.args.keywords.get("axis")
        if not is_repeated or call.frame.forward or (axis and constant(axis) != 0):
            continue
        match call.node:
            case tree.Call(args=[tree.Argument(value=tree.Comprehension() as rows), *rest]):
                array = _indexed_array(program, rows)
                if array and all(argument.keyword == "axis" for argument in rest):
                    yield StackedRows(call, array, rows.generators[0].iter)


def _indexed_array(program: Program, rows: tree.Comprehension) -> tree.Node | None:
    """The `array` of `[array[i] for i in indices]`, unless the rows are known to be few."""
    match rows:
        case tree.Comprehension(
            element=tree.Subscript(value=array, index=tree.Name() as index),
            generators=[tree.Generator(target=tree.Name() as target, ifs=[])],
        ) if binding_of(index) is binding_of(target) and variable_of(array):
            frames = (each.frame for each in program.evaluations_of(index))
            counts = [frame.count for frame in frames if isinstance(frame, Loop)]
            is_few = any(count is not None and count < _FEWEST_ROWS for count in counts)
            varies = any(binding_of(node) is binding_of(target) for node in syntax.walk([array]))
            if program.gives_only(array, _is_surely_array) and not (is_few or varies):
                return array
    return None


def _is_surely_array(value: Value) -> bool:
    """False for a symbol and for a net's output, which may really be a list of outputs."""
    is_array = isinstance(value, Array) and value.style != "sym"
    return is_array and value.origin is not None and not is_from_run(value)
