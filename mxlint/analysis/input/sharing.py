"""What goes wrong between the workers that a loader already has."""

from __future__ import annotations

from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.events import Event, Guard, Within
from mxlint.analysis.heat import is_switched_off
from mxlint.analysis.input.datasets import chain, fetch_of, has_workers, option_of, sample_events
from mxlint.analysis.input.forking import gpu_use
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object, constant
from mxlint.knowledge import data
from mxlint.source import tree


class Conflict(NamedTuple):
    event: Event
    kind: str
    """Either "threads" or "processes", which share a file, or "gpu"."""


def uses_threads(loader: Object) -> bool | None:
    given = option_of(loader, "thread_pool")
    return given is not None and (None if constant(given) is ... else bool(constant(given)))


def repeated_draw(program: Program, loader: Object) -> Event | None:
    """A draw in the project's code for a sample that every forked worker makes alike."""
    if not has_workers(loader, 2) or uses_threads(loader) is not False:
        return None
    events = sample_events(program, loader)
    if any(each.short_name == "seed" for each in events):
        return None
    return next(
        (e for e in events if _is_inherited_draw(e) and _is_usual(program, loader, e)), None
    )


def _is_inherited_draw(event: Event) -> bool:
    if event.kind == "method":
        made = event.receiver.origin
        return made is not None and made.name in data.GENERATORS and not made.frame.in_data
    is_reseeded = event.name.startswith("random.") or event.name in data.GENERATORS
    is_function = event.kind == "call" and event.short_name.islower()
    is_own = event.name.startswith(("numpy.", "mxnet.nd.", "mxnet.np.", "mxnet.random."))
    # The same flip or jitter of different images loses little.
    is_image_operator = ".image." in event.name
    is_draw = is_function and is_own and knowledge.is_random(event.name)
    return is_draw and not (is_reseeded or is_image_operator)


def _is_usual(program: Program, loader: Object, event: Event) -> bool:
    """False in an error handler, or in a branch that the options' defaults skip."""
    frames = event.frame.chain(fetch_of(program, loader))
    guards = (each for each in frames if isinstance(each, Guard))
    return not any(is_switched_off(each) or _is_fallback(each) for each in guards)


def _is_fallback(guard: Guard) -> bool:
    """An `except` clause, or a branch that tries again, as after a damaged record."""
    tries_again = any(getattr(each, "kind", "") == "continue" for each in guard.body[-1:])
    return tries_again or isinstance(guard.node, tree.Clause)


def sharing_conflict(program: Program, loader: Object) -> Conflict | None:
    threads = uses_threads(loader)
    if threads is None or not has_workers(loader):
        return None
    if not threads and (used := gpu_use(program, loader)):
        return Conflict(used, "gpu") if _is_usual(program, loader, used) else None
    return shared_file(program, loader, threads) if has_workers(loader, 2) else None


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
