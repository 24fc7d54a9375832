"""What a loader's workers cannot share: the GPU, and open files."""

from __future__ import annotations

from mxlint.analysis.arrays import devices
from mxlint.analysis.events import Event, Guard, Within
from mxlint.analysis.loaders.datasets import chain, fetch_of, option_of, sample_events
from mxlint.analysis.loops.heat import is_switched_off
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Const, Object, constant
from mxlint.knowledge import data
from mxlint.source import tree


def gpu_use(program: Program, loader: Object) -> Event | None:
    """The event that puts a sample, or the array that samples are cut from, on the GPU."""
    stock_datasets = (dataset for dataset in chain(loader.wraps) if not dataset.cls)
    inputs = [value for dataset in stock_datasets for value in dataset.origin.args.positional]
    for event in sample_events(program, loader):
        if devices.is_on_gpu(program, event.result):
            return event.result.origin or event
        inputs += (event.receiver, *event.args.all())
    for array in (part for value in inputs for part in value.contents()):
        if isinstance(array, Array) and array.origin and devices.is_on_gpu(program, array):
            return array.origin
    return None


def uses_threads(loader: Object) -> bool | None:
    """Whether the loader has `thread_pool=True`; None if the option's value is unknown."""
    option = option_of(loader, "thread_pool") or Const(False)
    return None if constant(option) is ... else bool(constant(option))


def is_usual(program: Program, loader: Object, event: Event) -> bool:
    """False if the event is in a fallback for errors, or in a branch that is off by default."""
    guards = event.frame.guards(fetch_of(program, loader))
    return not any(is_switched_off(each) or _is_fallback(each) for each in guards)


def _is_fallback(guard: Guard) -> bool:
    """Whether the branch is an `except` clause, or ends in `continue` to try another record."""
    tries_again = any(isinstance(e, tree.Simple) and e.kind == "continue" for e in guard.body[-1:])
    return tries_again or isinstance(guard.node, tree.Clause)


def shared_file(program: Program, loader: Object, *, threads: bool) -> Event | None:
    """The call that opens a file which all worker threads, or all worker processes, read."""
    events = sample_events(program, loader)
    if threads and any(_is_locked(program, loader, event) for event in events):
        return None
    for dataset in chain(loader.wraps):
        if threads and data.READS_RECORDS.fullmatch(dataset.api):
            return dataset.origin
    for read in (e for e in events if e.kind == "method" and e.name in data.READING_METHODS):
        opening = read.receiver.origin
        if opening is None or opening.frame.in_data:
            continue
        if threads and opening.short_name == "ZipFile":
            continue  # A ZipFile has a lock of its own, which only threads share.
        is_record_file = data.OPENS_RECORDS.fullmatch(opening.name)
        if (threads and is_record_file) or data.OPENS_FILE.fullmatch(opening.name):
            return opening
    return None


def _is_locked(program: Program, loader: Object, event: Event) -> bool:
    frames = event.frame.chain(fetch_of(program, loader))
    managers = (name for each in frames if isinstance(each, Within) for name in each.managers)
    return event.name == "acquire" or any(name.endswith("Lock") for name in managers)
