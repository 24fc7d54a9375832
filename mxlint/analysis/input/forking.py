"""What happens to a loader's data set when worker processes each get a copy of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from mxlint import knowledge
from mxlint.analysis import devices, syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import rows_for
from mxlint.analysis.hazards import Hazard
from mxlint.analysis.input.changed_data import changes_to, is_in_fetch, later_changes, state_of
from mxlint.analysis.input.datasets import chain, option_of, sample_events
from mxlint.analysis.interpreter.gluon import transform_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Bound, Function, Object, Unknown, Value, constant
from mxlint.knowledge import data
from mxlint.source import tree

Draws = Literal["none", "reseeded", "repeated"]
"""Python's `random` is reseeded in each worker; NumPy's and MXNet's numbers would repeat."""
_SHARED_FILE = "all workers would share this open file, and its position"


def fork_obstacles(program: Program, loader: Object) -> Iterator[Hazard]:
    """Where workers are seen to crash, or to change what the program computes."""
    yield from _unpicklable(loader)
    for made in kept_makers(program, loader):
        if data.OPENS_HANDLE.fullmatch(made.name):
            yield Hazard(made.node, "silent", _SHARED_FILE)
        elif made.name in data.GENERATORS:
            yield Hazard(made.node, "silent", "every worker would repeat this generator's numbers")
    if used := gpu_use(program, loader):
        yield Hazard(used.node, "breaks", "a worker cannot use the GPU")
    yield from _side_effects(program, loader)
    missed = later_changes(program, loader, "workers keep a copy of the data, so they miss this")
    yield from (each for each in missed if each.is_obstacle)


def _unpicklable(loader: Object) -> Iterator[Hazard]:
    """The data set is inherited, but the batchify function is sent along with every batch."""
    given = option_of(loader, "batchify_fn")
    pending = list(given.contents()) if given else []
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


def kept_makers(program: Program, loader: Object) -> list[Event]:
    """The calls, made before the workers start, whose results the samples' code holds or uses."""
    used = (e for event in sample_events(program, loader) for e in event.receiver.options())
    made = (each.origin for each in (*state_of(loader), *used))
    return [e for e in dict.fromkeys(made) if e and e.kind == "call" and not e.frame.in_data]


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


def moves_batches_itself(program: Program, loader: Object) -> bool:
    """Whether `batchify_fn` itself puts the batch on a device, which no worker can do."""
    given = option_of(loader, "batchify_fn")
    functions = [each.node for each in given.each(Function)] if given else []
    calls = (each.func for each in syntax.walk(functions) if isinstance(each, tree.Call))
    return program.uses_gpu and any(getattr(each, "attr", "") in knowledge.MOVES for each in calls)


def _side_effects(program: Program, loader: Object) -> Iterator[Hazard]:
    for found in changes_to(program, loader):
        if found.is_obstacle and is_in_fetch(program, loader, found.node):
            yield Hazard(found.node, "silent", "this change would stay in a worker's copy")
    for event in sample_events(program, loader):
        if event.kind == "method" and event.name in data.FILE_METHODS and _is_kept(event):
            yield Hazard(event.node, "silent", _SHARED_FILE)
        elif event.name == "builtins.next" and not any(map(_is_made_in_fetch, event.args.all())):
            yield Hazard(event.node, "silent", "every worker would repeat this iterator's items")
        elif event.name != "builtins.print" and _writes_file(event):
            yield Hazard(event.node, "silent", "several workers would write files at once")


def _writes_file(event: Event) -> bool:
    is_log = event.short_name in knowledge.LOG_METHODS
    return not is_log and event.kind == "call" and any(e.effect == "write" for e in rows_for(event))


def _is_kept(call: Event) -> bool:
    """Whether a method is called on an attribute, and not on something opened for this sample."""
    match call.node:
        case tree.Call(func=tree.Attribute(value=tree.Attribute())):
            return not _is_made_in_fetch(call.receiver)
    return False


def _is_made_in_fetch(value: Value) -> bool:
    return value.origin is not None and value.origin.frame.in_data


def draws_of(program: Program, loader: Object) -> Draws:
    """Library code that is not known to be fixed counts as drawing: a spare seed is harmless."""
    events = sample_events(program, loader)
    drawn = [e.name for e in events if e.kind == "call" and knowledge.is_random(e.name)]
    datasets = chain(loader.wraps)
    transforms = [each for dataset in datasets if (each := transform_of(dataset))]
    held = [each for value in (*transforms, *state_of(loader)) for each in value.contents()]
    calls = [e for e in (*(each.origin for each in held), *events) if e and e.kind == "call"]
    called = [e.receiver for e in events if e.kind in ("call", "run") and not e.name]
    called += [each for value in transforms for each in value.options()]
    is_for_training = constant(option_of(loader, "shuffle")) is True
    if (
        any(not name.startswith("random.") for name in drawn)
        or any(data.AUGMENTS.fullmatch(each.name) for each in calls)
        or any(map(_is_unseen, called))
        or (is_for_training and any(each.api.startswith("gluoncv.") for each in datasets))
    ):
        return "repeated"
    return "reseeded" if drawn else "none"


def _is_unseen(code: Value) -> bool:
    made = code.origin
    is_library = made is not None and made.name.partition(".")[0] in knowledge.LIBRARIES
    return isinstance(code, Unknown) and not is_library
