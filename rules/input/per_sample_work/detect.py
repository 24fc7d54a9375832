"""Batches that a program stacks from the rows of one array, by hand."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Guard, Loop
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
from mxlint.knowledge.data import BATCHABLE
from mxlint.source import tree


def row_reads(program: Program, dataset: Object) -> list[tree.Subscript] | None:
    """Where a project's data set indexes its arrays; None if it does more with the index."""
    getter = dataset.cls.find("__getitem__") if dataset.cls else None
    if not isinstance(getter, Function) or len(getter.node.params) != 2:
        return None
    found = []
    for use in uses_of(program, getter.node.params[1]):
        if use.kind != "operand" or not isinstance(use.site, tree.Subscript):
            return None
        arrays = program.values_of(use.site.value)
        if not arrays or not all(map(is_array, arrays)):
            return None
        found.append(use.site)
    return found or None


def per_sample_work(program: Program, loader: Object) -> Event | None:
    """What makes the loader call operators for each sample, where once a batch would do.

    That is the call which adds a transform, a data set of the project, or else the loader itself.
    """
    is_single = getattr(option_of(loader, "batch_size"), "value", None) == 1
    if is_single or option_of(loader, "batchify_fn") or not loader.wraps:
        return None
    datasets = chain(loader.wraps)
    own = [each for each in datasets if transform_of(each) or each.cls]
    if not own:
        is_sampled = option_of(loader, "sampler") or option_of(loader, "batch_sampler")
        return loader.origin if _has_mxnet_rows(loader) and not is_sampled else None
    bases = [each for each in datasets if not each.wraps]
    reads = [row_reads(program, each) if each.cls else _stock_reads(each) for each in bases]
    transforms = [e for each in own if (given := transform_of(each)) for e in given.options()]
    fetch = fetch_of(program, loader)
    if not bases or None in reads or fetch is None or not all(map(_is_visible, transforms)):
        return None
    if program.frames_in(fetch, Loop) or not all(map(_is_setting, program.frames_in(fetch, Guard))):
        return None
    rows = {node for each in reads for node in each or ()}
    events = sample_events(program, loader)
    if not all(each.node in rows or _is_batchable(each) for each in events):
        return None
    return own[0].origin if any(isinstance(each.result, Array) for each in events) else None


def _is_setting(guard: Guard) -> bool:
    """Whether the branch is the same for all samples, as in `if self.transform is not None:`."""
    return all(isinstance(each, Const | Function | Block) for each in guard.test.options())


def _stock_reads(dataset: Object) -> list[tree.Subscript] | None:
    is_simple = dataset.name == "SimpleDataset" and all(map(is_array, dataset.origin.args.all()))
    return [] if is_simple or data.ARRAY_BACKED.fullmatch(dataset.api) else None


def _has_mxnet_rows(loader: Object) -> bool:
    """Whether each sample is cut out of an MXNet array, which takes an operator call."""
    dataset = loader.wraps
    if isinstance(dataset, Object) and is_plain_arrays(loader):
        return isinstance(dataset.origin.args.positional[0], Array)
    return isinstance(dataset, Array)


def _is_visible(transform: Value) -> bool:
    if isinstance(transform, Block):
        is_stock = not transform.cls and transform.name in BATCHABLE
        return is_stock and all(map(_is_visible, transform.added))
    return isinstance(transform, Function)


def _is_batchable(event: Event) -> bool:
    if event.kind == "augment":
        made = event.receiver.origin
        is_copy = made is not None and made.frame.in_data and made.kind != "index"
        return is_copy and event.name in ("+", "-", "*", "/")
    if event.kind == "operator":
        return event.name in ("+", "-", "*", "/")
    if event.kind == "call" and event.short_name == "array":
        # `array([label])` would put the new axis before the batch's.
        given = syntax.argument(event.node, 0)
        is_literal = all(isinstance(e, Const) for v in event.args.all()[:1] for e in v.contents())
        return given is not None and (is_literal or not isinstance(given.value, tree.Collection))
    return event.kind in ("call", "method", "run") and event.short_name in BATCHABLE


_FEWEST_ROWS = 8


class StackedRows(NamedTuple):
    event: Event
    array: tree.Node
    indices: tree.Node


def stacked_rows(program: Program) -> Iterator[StackedRows]:
    """`stack(*[array[i] for i in indices])` in a loop, outside any net."""
    for event in program.find("call", "mxnet.nd.stack", "mxnet.np.stack"):
        is_repeated = (
            program.hot(event) or event.frame.in_data or program.heat.each_round(event.frame)
        )
        axis = event.args.keywords.get("axis")
        if not is_repeated or event.frame.forward or (axis and constant(axis) != 0):
            continue
        match event.node:
            case tree.Call(args=[tree.Argument(value=tree.Comprehension() as rows), *rest]):
                found = _rows_of_one_array(program, rows)
                if found and all(each.keyword == "axis" for each in rest):
                    yield StackedRows(event, *found)


def _rows_of_one_array(
    program: Program, rows: tree.Comprehension
) -> tuple[tree.Node, tree.Node] | None:
    match rows:
        case tree.Comprehension(
            element=tree.Subscript(value=array, index=tree.Name() as index),
            generators=[tree.Generator(target=tree.Name() as target, ifs=[]) as generator],
        ) if binding_of(index) is binding_of(target) and variable_of(array):
            values = program.values_of(array)
            frames = (each.frame for each in program.evaluations_of(index))
            counts = [each.count for each in frames if isinstance(each, Loop)]
            is_few = any(count is not None and count < _FEWEST_ROWS for count in counts)
            is_array = values and all(isinstance(e, Array) and not _is_computed(e) for e in values)
            is_own = any(binding_of(each) is binding_of(target) for each in syntax.walk([array]))
            if is_array and not is_few and not is_own:
                return array, generator.iter
    return None


def _is_computed(array: Array) -> bool:
    """What comes out of a net may be a list of outputs."""
    made_by = (each for each in array.sources if isinstance(each, Event))
    return array.style == "sym" or array.origin is None or any(e.kind == "run" for e in made_by)
