"""Data that needs no work for each sample, or only work that suits a whole batch."""

from __future__ import annotations

from mxlint import knowledge
from mxlint.analysis.events import Activation, Event, Guard, Loop
from mxlint.analysis.input.datasets import chain, fetch_of
from mxlint.analysis.interpreter.gluon import transform_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Block, Function, Items, Object, Unknown, Value
from mxlint.knowledge import data

_BATCHABLE = data.CASTS | data.REARRANGEMENTS | data.BATCH_TRANSFORMS | knowledge.CONTAINERS


def is_plain_arrays(loader: Object) -> bool:
    """Whether the loader only picks rows from arrays, and stacks them in the usual way."""
    given, dataset = loader.origin.args, loader.wraps
    if not isinstance(dataset, Object) or dataset.api != data.ARRAY_DATASET or dataset.cls:
        return False
    columns = dataset.origin.args.positional
    return (
        given.get(6, "batchify_fn") is None and bool(columns) and all(map(_is_in_memory, columns))
    )


def _is_in_memory(column: Value) -> bool:
    if isinstance(column, Unknown):
        is_mapped = column.origin is not None and (
            column.origin.short_name == "memmap" or "mmap_mode" in column.origin.args.keywords
        )
        return column.library in ("numpy", "pandas", "sklearn") and not is_mapped
    return isinstance(column, Array | Items)


def has_mxnet_rows(loader: Object) -> bool:
    """Whether each sample is cut out of an MXNet array, which takes an operator call."""
    given = loader.origin.args
    if not is_plain_arrays(loader) or given.get(5, "batch_sampler") or given.get(3, "sampler"):
        return False
    assert loader.wraps and loader.wraps.origin
    is_single = getattr(given.get(1, "batch_size"), "value", None) == 1
    return not is_single and isinstance(loader.wraps.origin.args.positional[0], Array)


def batchable_transform(program: Program, loader: Object) -> Event | None:
    """The call that adds a transform, if the loader's transforms only cast, scale or transpose."""
    datasets = chain(loader.wraps)
    transformed = [each for each in datasets if transform_of(each)]
    bases = [each for each in datasets if not each.wraps]
    if (
        not transformed
        or not bases
        or any(e.cls or not data.ARRAY_BACKED.fullmatch(e.api) for e in bases)
    ):
        return None
    if getattr(loader.origin.args.get(1, "batch_size"), "value", None) == 1:
        return None
    if loader.origin.args.get(6, "batchify_fn") is not None:
        return None
    fetch = fetch_of(program, loader)
    transforms = [option for each in transformed for option in _options(transform_of(each))]
    if fetch is None or not all(map(_is_visible, transforms)):
        return None
    events = program.inside(fetch)
    if not all(map(_is_batchable, events)) or _branches(program, fetch):
        return None
    return transformed[0].origin if events else None


def _options(transform: Value | None) -> tuple[Value, ...]:
    return transform.options() if transform else ()


def _is_visible(transform: Value) -> bool:
    if isinstance(transform, Block):
        return (
            not transform.cls
            and transform.name in _BATCHABLE
            and all(map(_is_visible, transform.added))
        )
    return isinstance(transform, Function)


def _is_batchable(event: Event) -> bool:
    if event.kind == "operator":
        return event.name in ("+", "-", "*", "/")
    return event.kind in ("call", "method", "run") and event.short_name in _BATCHABLE


def _branches(program: Program, fetch: Activation) -> bool:
    return bool(program.frames_in(fetch, Guard) or program.frames_in(fetch, Loop))
