"""What happens to a loader's data set when worker processes each get a copy of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from mxlint import knowledge
from mxlint.analysis import lookups, syntax
from mxlint.analysis.events import Activation, Event
from mxlint.analysis.graphs.nets import bindings
from mxlint.analysis.input.datasets import chain, fetch_of, sample_events
from mxlint.analysis.interpreter.gluon import transform_of
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import (
    Array,
    Block,
    Bound,
    Const,
    Function,
    Items,
    Object,
    Table,
    Unknown,
    Value,
    constant,
)
from mxlint.source import tree

_MUTATORS = knowledge.words("""
    append extend insert add update setdefault pop popleft remove clear sort reverse fill put
""")
_FILE_METHODS = knowledge.words("seek read readline readlines readinto write execute")
_HANDLES = re.compile(
    r"builtins\.open|(io|gzip|bz2|tarfile|codecs)\.open|h5py\.File|zipfile\.ZipFile"
    r"|\w+\.connect|cv2\.VideoCapture|decord\.VideoReader|requests\.Session|socket\.socket"
)
_GENERATORS = knowledge.words("RandomState default_rng Random Generator")
_WRITES = knowledge.words("save savez savetxt imwrite imsave dump")

Draws = Literal["none", "reseeded", "repeated"]
"""Python's `random` is reseeded in each worker; NumPy's and MXNet's numbers would repeat."""


class Hazard(NamedTuple):
    node: tree.Node
    reason: str


def fork_hazard(program: Program, loader: Object) -> Hazard | None:
    """Why workers would crash or change what the program computes, if that can be seen."""
    hazards = (
        hazard
        for find in (_unpicklable, _open_handles, _side_effects, later_changes, _later_globals)
        for hazard in find(program, loader)
    )
    return next(hazards, None)


def _state_of(loader: Object) -> list[Value]:
    """The data sets and transforms, and all that they hold."""
    datasets = chain(loader.wraps)
    found: list[Value] = [*(loader.wraps.options() if loader.wraps else ()), *datasets]
    seen = set(found)
    for value in found:
        held: list[Value] = []
        if isinstance(value, Object):
            held = [*value.attributes.values(), *([] if value.cls else value.origin.args.all())]
            held += value.added if isinstance(value, Block) else []
        elif isinstance(value, Items | Table):
            held = value.held()
        elif isinstance(value, Bound):
            held = [*value.args, *value.keywords.values()]
        options = (option for each in held for option in each.options())
        fresh = [each for each in options if each not in seen and _has_identity(each)]
        seen.update(fresh)
        found += fresh
    return found


def _has_identity(value: Value) -> bool:
    return value.origin is not None if isinstance(value, Unknown) else not isinstance(value, Const)


def _unpicklable(program: Program, loader: Object) -> Iterator[Hazard]:
    """The data set is inherited, but the batchify function is sent along with every batch."""
    given = loader.origin.args.get(6, "batchify_fn")
    pending = list(given.contents()) if given else []
    for value in pending:
        if isinstance(value, Bound):
            pending += [each for each in (value.function, *value.args) if each not in pending]
        elif isinstance(value, Object):
            pending += [each for each in value.origin.args.all() if each not in pending]
        elif isinstance(value, Function) and (
            isinstance(value.node, tree.Lambda) or value.scope.parent
        ):
            yield Hazard(value.node, "workers cannot unpickle a lambda or a local `batchify_fn`")
        elif isinstance(value, Unknown) and value.origin and value.origin.name == "builtins.open":
            yield Hazard(value.origin.node, "`batchify_fn` holds a file, which cannot be pickled")


def _open_handles(program: Program, loader: Object) -> Iterator[Hazard]:
    used = [event.receiver for event in sample_events(program, loader)]
    for value in [*_state_of(loader), *used]:
        made = value.origin
        if made is None or made.frame.in_data:
            continue
        if isinstance(value, Unknown) and _HANDLES.fullmatch(made.name):
            yield Hazard(made.node, "all workers would share this open file, and its position")
        elif made.short_name in _GENERATORS and made.kind == "call":
            yield Hazard(made.node, "every worker would repeat this generator's numbers")
        elif isinstance(value, Array) and value.device and _is_gpu(value.device):
            yield Hazard(made.node, "a worker cannot use arrays on the GPU")


def _is_gpu(device: Value) -> bool:
    return any(each.api == "mxnet.gpu" for each in device.each(Object))


def _side_effects(program: Program, loader: Object) -> Iterator[Hazard]:
    lost = "this change would stay in a worker's copy of the data set"
    for event in sample_events(program, loader):
        is_method = event.kind == "method"
        if event.kind == "store" and isinstance(event.receiver, Object):
            if not event.receiver.origin.frame.in_data:
                yield Hazard(event.node, lost)
        elif event.kind == "set-item" or (is_method and event.name in _MUTATORS):
            if _is_kept_outside(event):
                yield Hazard(event.node, lost)
        elif is_method and event.name in _FILE_METHODS and _is_kept_outside(event):
            yield Hazard(event.node, "all workers would share this open file, and its position")
        elif event.name == "builtins.next" and not _is_made_in_data(event.args.all()):
            yield Hazard(event.node, "every worker would repeat this iterator's items")
        elif event.kind == "call" and event.short_name in _WRITES:
            yield Hazard(event.node, "several workers would write files at once")
        elif any(map(_is_gpu, event.args.all())):
            yield Hazard(event.node, "a worker cannot use the GPU")
    for function in _sample_functions(program, loader):
        for node in syntax.walk([function]):
            if isinstance(node, tree.Simple) and node.kind in ("global", "nonlocal"):
                yield Hazard(node, lost)


def _is_made_in_data(values: list[Value]) -> bool:
    return all(each.origin and each.origin.frame.in_data for each in values[:1])


def _is_kept_outside(event: Event) -> bool:
    """Whether the receiver, as written, is an attribute of `self` or not a local variable."""
    function = event.frame.activation.function
    root = re.match(r"\w*", event.node.text)
    if function is None or not root or not root[0] or _is_made_in_data([event.receiver]):
        return False
    parameters = [each.name for each in function.node.params]
    if function.owner and root[0] in parameters[:1]:
        return True
    body = function.node.body if isinstance(function.node, tree.FunctionDef) else []
    is_call = event.node.text.startswith(f"{root[0]}(")
    return not is_call and root[0] not in (*parameters, *syntax.assigned_names(body))


def _sample_functions(program: Program, loader: Object) -> list[tree.Node]:
    fetch = fetch_of(program, loader)
    called = [fetch, *program.frames_in(fetch, Activation)] if fetch else []
    return list(dict.fromkeys(each.function.node for each in called if each.function))


def _changed_by(event: Event) -> Value | None:
    if event.short_name == "shuffle" and event.kind == "call":
        return event.args.get(0) or event.receiver
    is_mutator = event.kind == "method" and (
        event.name in _MUTATORS or event.name.startswith("set_")
    )
    return event.receiver if is_mutator or event.kind in ("store", "set-item", "augment") else None


@once_per_program
def _changes(program: Program) -> dict[tuple[Activation, Value | str], list[Event]]:
    """Each root's changes outside data sets: by what they change, and by their first word."""
    return grouped(
        ((event.frame.root, key), event)
        for event in program.events
        if not event.frame.in_data and (changed := _changed_by(event))
        for key in (changed, *re.findall(r"^\w+", event.node.text))
    )


def later_changes(program: Program, loader: Object) -> Iterator[Hazard]:
    """Changes to the data once the loader exists, which only a loader without workers sees."""
    built = loader.origin.node
    makers = [each.origin.node for each in chain(loader.wraps)]
    columns = {
        argument.value.text
        for call in makers
        if isinstance(call, tree.Call) and call.func.text.endswith("ArrayDataset")
        for argument in call.args
    }
    scope = lookups.code_around(built)
    changed_columns = (each for text in columns for each in scope.changed_in_place(text))
    for column in sorted(changed_columns, key=lambda each: each.start):
        if column.start > built.end:
            yield Hazard(column, "workers keep a copy of the data set, so they would miss this")
    state = set(_state_of(loader))
    text = "".join(function.text for function in _sample_functions(program, loader))
    root, keys = loader.origin.frame.root, {*state, *re.findall(r"\w+", text)}
    related = {event for key in keys for event in _changes(program).get((root, key), ())}
    for event in sorted(related, key=lambda each: each.index):
        changed = _changed_by(event)
        is_option = (
            event.kind == "store" and isinstance(changed, Object) and changed.kind == "options"
        )
        if event.index < loader.origin.index or (is_option and f".{event.name}" not in text):
            continue
        if changed in state or _is_read_by_name(event, text):
            yield Hazard(event.node, "workers keep a copy of the data set, so they would miss this")
    bound = bindings(program).get(loader, ())
    names = [event.name for event in bound if event.args.positional[0] is loader]
    for module in program.modules:
        for name in names if lookups.matches(module, r"\._dataset") else ():
            if (start := module.text.find(f"{name}._dataset")) >= 0:
                place = tree.Node(module, start, start + len(name))
                yield Hazard(place, "this reaches into the loader for its data set")


def _is_read_by_name(change: Event, text: str) -> bool:
    """`settings["size"] = 64` at the top level, where the transform reads `settings`."""
    root = re.match(r"\w+(?=[.\[])", change.node.text)
    function = change.frame.activation.function
    scope = function.scope.module.scope if function else None
    if root is None or (scope and root[0] not in scope.names):
        return False
    is_assigned = re.search(rf"\b{root[0]}\b(, *\w+)* *(=[^=]|[,)]|in\b)", text)
    return bool(re.search(rf"(?<![\w.]){root[0]}[.\[]", text)) and not is_assigned


def _later_globals(program: Program, loader: Object) -> Iterator[Hazard]:
    """A transform reads a variable around it, which is assigned once the loader exists."""
    calls = [frame.node for frame in loader.origin.frame.chain()]
    for function in _sample_functions(program, loader):
        assert isinstance(function, tree.FunctionDef | tree.Lambda)
        body = function.body if isinstance(function, tree.FunctionDef) else []
        own = {*syntax.assigned_names(body), *(each.name for each in function.params)}
        free = {n.id for n in syntax.walk([function]) if isinstance(n, tree.Name)} - own
        scope = lookups.code_around(function)
        here = [
            c for c in (loader.origin.node, *calls) if c.end and lookups.code_around(c) is scope
        ]
        built_at = here[0].end if here else len(function.module.text)
        later = [t for name in free for t in scope.assignments(name) if t.start > built_at]
        if later:
            first = min(later, key=lambda target: target.start)
            statement = syntax.statement_of(first)
            target = next(each for each in syntax.targets(statement) if each in later)
            yield Hazard(target, "workers keep the old value of this variable")
        declared = lookups.matches(function.module, r"(?m)^\s*(?:global|nonlocal) (.*)")
        for match in declared:
            if free.intersection(re.findall(r"\w+", match[1])):
                place = tree.Node(function.module, *match.span(1))
                yield Hazard(place, "workers keep the old value of this variable")


def draws_of(program: Program, loader: Object) -> Draws:
    """Library code that is not known to be fixed counts as drawing: a spare seed is harmless."""
    events = sample_events(program, loader)
    drawn = [
        event.name for event in events if event.kind == "call" and knowledge.is_random(event.name)
    ]
    datasets = chain(loader.wraps)
    transforms = [each for dataset in datasets if (each := transform_of(dataset))]
    held = [each for value in (*transforms, *_state_of(loader)) for each in value.contents()]
    makers = [each.origin for each in held if each.origin]
    unseen = [
        event.receiver for event in events if event.kind in ("call", "run") and not event.name
    ]
    unseen += [each for value in transforms for each in value.options()]
    is_for_training = constant(loader.origin.args.get(2, "shuffle")) is True
    if (
        any(not name.startswith("random.") for name in drawn)
        or any(_AUGMENTS.search(each.name) for each in (*makers, *events) if each.kind == "call")
        or any(map(_is_unseen, unseen))
        or (is_for_training and any(each.api.startswith("gluoncv.") for each in datasets))
    ):
        return "repeated"
    return "reseeded" if drawn else "none"


_AUGMENTS = re.compile(
    r"^(mxnet|gluoncv|gluonnlp)\..*([Rr]andom(?!\.seed)|Train|Jitter|Aug)|^(imgaug|albumentations)\."
)


def _is_unseen(code: Value) -> bool:
    made = code.origin
    is_library = made is not None and made.name.partition(".")[0] in knowledge.LIBRARIES
    return isinstance(code, Unknown) and not is_library
