"""What goes wrong between the workers of a loader."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.analysis.arrays import devices
from mxlint.analysis.events import Event, Guard, Within
from mxlint.analysis.loaders.datasets import chain, fetch_of, option_of, sample_events
from mxlint.analysis.loops.heat import is_switched_off
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Object, constant
from mxlint.knowledge import data
from mxlint.source import tree


def gpu_use(program: Program, loader: Object) -> Event | None:
    """What puts a sample on the GPU, or the data that it is cut from."""
    datasets = (each for each in chain(loader.wraps) if not each.cls)
    held = [value for each in datasets for value in each.origin.args.positional]
    for event in sample_events(program, loader):
        if devices.is_on_gpu(program, event.result):
            return event.result.origin or event
        held += (event.receiver, *event.args.all())
    arrays = (each for value in held for each in value.contents() if isinstance(each, Array))
    return next((e.origin for e in arrays if e.origin and devices.is_on_gpu(program, e)), None)


class Conflict(NamedTuple):
    event: Event
    kind: str
    """Either "threads" or "processes", which share a file, or "gpu"."""


def uses_threads(loader: Object) -> bool | None:
    given = option_of(loader, "thread_pool")
    return given is not None and (None if constant(given) is ... else bool(constant(given)))


def is_usual(program: Program, loader: Object, event: Event) -> bool:
    """False in an error handler, or in a branch that the options' defaults skip."""
    frames = event.frame.chain(fetch_of(program, loader))
    guards = (each for each in frames if isinstance(each, Guard))
    return not any(is_switched_off(each) or _is_fallback(each) for each in guards)


def _is_fallback(guard: Guard) -> bool:
    """An `except` clause, or a branch that tries again, as after a damaged record."""
    tries_again = any(getattr(each, "kind", "") == "continue" for each in guard.body[-1:])
    return tries_again or isinstance(guard.node, tree.Clause)


def shared_file(program: Program, loader: Object, threads: bool) -> Conflict | None:
    events = sample_events(program, loader)
    if threads and any(_is_locked(program, loader, each) for each in events):
        return None
    for dataset in chain(loader.wraps) if threads else ():
        if data.READS_RECORDS.fullmatch(dataset.api):
            return Conflict(dataset.origin, "threads")
    for read in (e for e in events if e.kind == "method" and e.name in data.READING_METHODS):
        opened = read.receiver.origin
        if opened is None or opened.frame.in_data:
            continue
        is_record = threads and data.OPENS_RECORDS.fullmatch(opened.name)
        if is_record or (data.OPENS_FILE.fullmatch(opened.name) and not _is_zip(opened, threads)):
            return Conflict(opened, "threads" if threads else "processes")
    return None


def _is_zip(opened: Event, threads: bool) -> bool:
    """A ZipFile has a lock of its own, which only threads share."""
    return threads and opened.short_name == "ZipFile"


def _is_locked(program: Program, loader: Object, event: Event) -> bool:
    frames = event.frame.chain(fetch_of(program, loader))
    managers = (name for each in frames if isinstance(each, Within) for name in each.managers)
    return event.name == "acquire" or any(name.endswith("Lock") for name in managers)
