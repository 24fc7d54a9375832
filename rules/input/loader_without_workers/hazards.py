from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.footprints import Footprint
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loaders.changed_data import changes_to, is_in_fetch, later_changes, state_of
from mxlint.analysis.loaders.datasets import (
    has_known_data,
    option_of,
    sample_events,
    sample_functions,
)
from mxlint.analysis.nets.hot import receiver_of
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Bound, Function, Object, Value
from mxlint.knowledge import data
from mxlint.source import tree

from .._shared import batches
from .._shared.sharing import gpu_use

_SHARED_FILE = "all workers would share this open file, and its position"


def fork_obstacles(program: Program, loader: Object) -> Iterator[Hazard]:
    """What rules workers out: they would crash ("breaks") or change the results ("silent")."""
    yield from _unpicklable(loader)
    for call in _calls_before_fork(program, loader):
        if data.OPENS_HANDLE.fullmatch(call.name):
            yield Hazard(call.node, "silent", _SHARED_FILE)
        elif call.name in data.GENERATORS:
            yield Hazard(call.node, "silent", "every worker would repeat this generator's numbers")
    if used := gpu_use(program, loader):
        yield Hazard(used.node, "breaks", "a worker cannot use the GPU")
    yield from _side_effects(program, loader)
    missed = later_changes(program, loader, "workers keep a copy of the data, so they miss this")
    yield from (each for each in missed if each.is_obstacle)


def _unpicklable(loader: Object) -> Iterator[Hazard]:
    """Obstacles for the unpicklable parts of `batchify_fn`, which is pickled for each batch."""
    batchify = option_of(loader, "batchify_fn")
    pending = list(batchify.contents()) if batchify else []
    for value in pending:
        if isinstance(value, Bound):
            pending += [each for each in (value.function, *value.args) if each not in pending]
        elif isinstance(value, Object):
            pending += [each for each in value.origin.args.all() if each not in pending]
        elif isinstance(value, Function) and (
            isinstance(value.node, tree.Lambda) or value.scope.parent
        ):
            text = "workers cannot unpickle a lambda or a local `batchify_fn`"
            yield Hazard(value.node, "breaks", text)
        elif value.origin and data.OPENS_FILE.fullmatch(value.origin.name):
            text = "`batchify_fn` holds a file, which cannot be pickled"
            yield Hazard(value.origin.node, "breaks", text)


def _calls_before_fork(program: Program, loader: Object) -> list[Event]:
    """The calls, made before the workers start, whose results the code for a sample uses."""
    receivers = (e for event in sample_events(program, loader) for e in event.receiver.options())
    origins = dict.fromkeys(value.origin for value in (*state_of(loader), *receivers))
    return [call for call in origins if call and call.kind == "call" and not call.frame.in_data]


def moves_batches_itself(program: Program, loader: Object) -> bool:
    """Whether `batchify_fn` itself puts the batch on a device, which no worker can do."""
    batchify = option_of(loader, "batchify_fn")
    functions = [each.node for each in batchify.each(Function)] if batchify else []
    callees = (node.func for node in syntax.walk(functions) if isinstance(node, tree.Call))
    methods = (callee.attr for callee in callees if isinstance(callee, tree.Attribute))
    return program.uses_gpu and not knowledge.MOVES.isdisjoint(methods)


def _side_effects(program: Program, loader: Object) -> Iterator[Hazard]:
    for change in changes_to(program, loader):
        if change.is_obstacle and is_in_fetch(program, loader, change.node):
            yield Hazard(change.node, "silent", "this change would stay in a worker's copy")
    for event in sample_events(program, loader):
        if event.kind == "method" and event.name in data.FILE_METHODS and _is_on_shared(event):
            yield Hazard(event.node, "silent", _SHARED_FILE)
        elif event.name == "builtins.next" and not any(map(_is_made_in_fetch, event.args.all())):
            yield Hazard(event.node, "silent", "every worker would repeat this iterator's items")
        elif event.name != "builtins.print" and _writes_file(event):
            yield Hazard(event.node, "silent", "several workers would write files at once")


def _writes_file(event: Event) -> bool:
    is_log = event.short_name in knowledge.LOG_METHODS
    return not is_log and event.kind == "call" and any(e.effect == "write" for e in rows_for(event))


def _is_on_shared(call: Event) -> bool:
    """Whether the call is like `self.file.read()`, on an object that outlives the sample."""
    return isinstance(receiver_of(call), tree.Attribute) and not _is_made_in_fetch(call.receiver)


def _is_made_in_fetch(value: Value) -> bool:
    """Whether the value is created by the code that loads a sample, and so in the worker."""
    return value.origin is not None and value.origin.frame.in_data


def worker_doubts(program: Program, loader: Object) -> Iterator[Hazard]:
    """What must be assumed for the workers to give the same batches as the main process."""
    call = loader.origin.node
    fetch = Footprint(program, sample_functions(program, loader))
    effects = (*fetch.doing("writes files", "output", "unknown"), *fetch.rebound)
    for site in (*effects, *(site for site, _ in fetch.changes)):
        yield hazard(site, "unseen", "may run in another process")
    if not has_known_data(loader) or any(later_changes(program, loader, "")):
        yield Hazard(call, "unseen", "the data set does not change once the loader is built")
    if option_of(loader, "batchify_fn"):
        yield Hazard(call, "unseen", "`batchify_fn` may run in another process")
    if any(batches.reading_ahead(program, loader)):
        yield Hazard(call, "doubt", "it does not matter how far the workers read ahead")
    if _may_keep_batches(program, loader):
        yield Hazard(call, "doubt", "few batches are kept: each holds a file descriptor open")


def _may_keep_batches(program: Program, loader: Object) -> bool:
    held = (use for use in batches.batch_uses(program, loader) if use.is_held)
    if not all(batches.updates_metric(program, each) for each in held):
        return True
    return any(_is_batch(each, loader) for each in _appended_arrays(program))


@once_per_program
def _appended_arrays(program: Program) -> list[Array]:
    appends = program.find("method", "append", "extend", "add", "put")
    return [value for call in appends for value in call.args.contents() if isinstance(value, Array)]


def _is_batch(array: Array, loader: Object) -> bool:
    is_unmoved = array.device is not None and loader in array.device.options()
    return is_unmoved and (array.origin is None or array.origin.kind in ("index", "unpack"))
