"""Which waits for the engine are needless, and why."""

from __future__ import annotations

from collections import defaultdict
from typing import Literal, NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Frame, Guard, Loop
from mxlint.analysis.heat import is_net_run, is_switched_off, is_update
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Const, Items, Object, Table, Unknown, Value, sources_of
from mxlint.source import tree

_SCALAR_READS = knowledge.words("asscalar item float int bool") | {"truth test"}
_SAVES = knowledge.words("save savez savez_compressed savetxt tofile")
_LOGS = knowledge.words("print add_scalar add_scalars set_description set_postfix write log_metric")
_COLLECTS = knowledge.words("append extend add insert")
_PURE_LIBRARIES = knowledge.words("builtins numpy math scipy sklearn collections operator")
_FEW_ELEMENTS = 16


class NeedlessSync(NamedTuple):
    event: Event
    loop: Frame
    """The device loop or element loop that it lies in, else the cause of its heat."""
    kind: Literal["step", "device", "element"]


@once_per_program
def needless_syncs(program: Program) -> list[NeedlessSync]:
    """One entry a place; a caller that makes it worse outranks one that does not."""
    judged = [found for event in program.find("sync") if (found := _judge(program, event))]
    judged.sort(key=lambda each: (each.event.frame.activation.is_assumed, each.kind == "step"))
    by_place: dict[tree.Node, NeedlessSync] = {}
    for each in judged:
        by_place.setdefault(each.event.node, each)
    return list(by_place.values())


@once_per_program
def _uses_by_source(program: Program) -> dict[Event, list[Event]]:
    found = defaultdict(list)
    for event in program.events:
        for source in sources_of([event.receiver, *event.args.all()]):
            if isinstance(source, Event) and source.kind == "sync":
                found[source].append(event)
    return found


@once_per_program
def _frames_by_source(program: Program) -> dict[Event | Loop, list[Frame]]:
    """The branches that each value decides, and the loops that go over it."""
    found: dict[Event | Loop, list[Frame]] = defaultdict(list)
    for guard in program.guards:
        for source in guard.test.sources:
            found[source].append(guard)
    for loop in program.loops:
        for source in sources_of(e for e in underlying(loop.iterable) if isinstance(e, Unknown)):
            found[source].append(loop)
    return found


def uses_of(program: Program, sync: Event) -> list[Event]:
    """The events that take what a sync read, or something computed from it."""
    return _uses_by_source(program).get(sync, [])


def _judge(program: Program, sync: Event) -> NeedlessSync | None:
    if sync.frame.in_data or sync.name == "save":
        return None
    if sync.name not in knowledge.EXPLICIT_SYNCS and _is_guessed(sync.receiver):
        return None
    cause = program.hot(sync)
    if sync.name != "wait_to_read" and (loop := _element_loop(program, sync)):
        is_few = cause is None and (loop.count or _FEW_ELEMENTS + 1) <= _FEW_ELEMENTS
        made = sync.receiver.origin
        is_plain_row = sync.name == "asnumpy" and made is not None and made.kind == "index"
        if is_plain_row and cause is None:
            return None
        if is_few or _is_delivered(program, sync, loop, logs_count=cause is None):
            return None
        return NeedlessSync(sync, loop, "element" if sync.name in _SCALAR_READS else "step")
    if cause is None or _is_optional(sync, cause) or _is_timing(program, sync, cause):
        return None
    if not isinstance(cause, Loop):
        is_metric = cause.root.role == "metric" and sync.name in _SCALAR_READS
        return NeedlessSync(sync, cause, "step") if is_metric else None
    is_training = program.heat.kind(cause) == "training" or _trains(program, cause)
    if not _waits_for_work(program, sync, cause) or _is_sweep(program, cause):
        return None
    if _is_delivered(program, sync, cause, logs_count=not is_training):
        return None
    if devices := _busy_device_loop(program, sync, cause):
        return NeedlessSync(sync, devices, "device")
    if sync.name == "metric" or (not is_training and _steers(program, sync, cause)):
        return None
    return NeedlessSync(sync, cause, "step")


def _is_guessed(value: Value) -> bool:
    """Whether it is only taken for an array because a forward or a metric is given it."""
    while (made := value.origin) and made.kind in ("index", "unpack", "operator"):
        arrays = [each for given in (made.receiver, *made.args.all()) for each in given.each(Array)]
        value = arrays[0] if arrays else Unknown()
    is_computed = any(isinstance(each, Event) and each.kind == "run" for each in value.sources)
    return isinstance(value, Array) and not (value.origin or value.device or is_computed)


def _is_sweep(program: Program, loop: Loop) -> bool:
    """Whether each round runs a net of its own, as over checkpoints: one wait is then nothing."""
    nets = [each.receiver for each in program.inside(loop) if is_net_run(each)]
    return bool(nets) and all(net.origin and net.origin.frame.is_inside(loop) for net in nets)


def _trains(program: Program, loop: Loop) -> bool:
    return any(program.heat.kind(outer) == "training" for outer in loop.loops)


def _is_optional(sync: Event, cause: Frame) -> bool:
    return any(isinstance(f, Guard) and is_switched_off(f) for f in sync.frame.chain(cause))


def _waits_for_work(program: Program, sync: Event, loop: Loop) -> bool:
    """A read of a label, a constant or the previous step's result holds nothing up."""
    events = program.inside(loop)
    if sync.name in ("waitall", "clip_global_norm"):
        return any(is_net_run(event) or is_update(event) for event in events)
    sources, origin = sources_of([sync.receiver]), sync.receiver.origin
    is_total = origin and origin.short_name in ("mean", "sum") and loop not in sources
    if is_total and any(is_update(event) and event.index < sync.index for event in events):
        return True  # a loss that came through a queue or a log, out of the analysis's sight
    made = [each for each in sources if isinstance(each, Event)]
    return any(
        loop.index <= each.index < loop.end and (each.kind == "run" or each.name in _FROM_NETS)
        for each in made
    )


_FROM_NETS = ("data", "grad", "forward")


def _is_timing(program: Program, sync: Event, cause: Frame) -> bool:
    """A wait whose result is dropped, in a loop that exists to be timed."""
    statement, block = syntax.placements(sync.node)[0]
    is_dropped = isinstance(statement, tree.Expr) and (
        statement.value is sync.node or isinstance(statement.value, tree.Comprehension)
    )
    if not is_dropped or not isinstance(cause, Loop):
        return False
    if program.find("call", "timeit.timeit", "timeit.repeat", "timeit.Timer"):
        return True
    clocks = program.find("call", *knowledge.CLOCKS)
    following = block[block.index(statement) + 1 :][:1]
    if any(syntax.contains(each, clock.node) for each in following for clock in clocks):
        return True
    is_timed = any(clock.frame.activation is cause.activation for clock in clocks)
    has_other_reads = any(
        event.kind == "sync" and (event.name == "metric" or uses_of(program, event))
        for event in program.inside(cause)
    )
    return is_timed and not has_other_reads


def _is_delivered(program: Program, sync: Event, loop: Loop, logs_count: bool) -> bool:
    """Whether each round's result is shown, saved, or handed to other code in that round."""
    if sync.name == "print" and logs_count:
        return True
    for use in uses_of(program, sync):
        if loop not in program.heat.each_round(use.frame):
            continue
        is_log = use.short_name in _LOGS or use.short_name in knowledge.LOG_METHODS
        if logs_count if is_log else _hands_over(use, sync):
            return True
    return False


def _hands_over(use: Event, sync: Event) -> bool:
    if use.kind == "return":
        return use.name == "yield"
    if use.short_name in _SAVES:
        return True
    if use.kind == "call":
        maker = use.receiver.library if isinstance(use.receiver, Unknown) else ""
        library = use.name.partition(".")[0] or maker
        is_ours = library in knowledge.LIBRARIES and ".viz." not in use.name
        return not is_ours and library not in _PURE_LIBRARIES
    if use.kind != "method" or use.name in _COLLECTS or use.name == "format":
        return False
    receiver = use.receiver
    is_own_method = sync in receiver.sources or isinstance(receiver, Array | Items | Table)
    return not is_own_method and not (isinstance(receiver, Object) and receiver.kind == "metric")


def _steers(program: Program, sync: Event, loop: Loop) -> bool:
    """Whether the value decides what the loop does next, as in decoding or a search."""
    if sync.name == "truth test":
        return True
    if any(frame.is_inside(loop) for frame in _frames_by_source(program).get(sync, ())):
        return True
    fed = (use for use in uses_of(program, sync) if use.frame.is_inside(loop))
    return any(use.kind == "run" or use.name.endswith(".array") for use in fed)


def _busy_device_loop(program: Program, sync: Event, cause: Loop) -> Loop | None:
    """The loop over devices that still has work to queue when this waits."""
    for loop in sync.frame.loops[len(cause.loops) :]:
        is_several = program.heat.kind(loop) == "device" and loop.count != 1
        if is_several and any(is_net_run(each) or is_update(each) for each in program.inside(loop)):
            return loop
    return None


def _element_loop(program: Program, sync: Event) -> Loop | None:
    """The loop that picks one row or element of an array for this sync to read."""
    for loop in program.heat.each_round(sync.frame):
        if program.heat.kind(loop) == "other" and loop in sync.receiver.sources:
            is_picked = _is_picked(sync.receiver, loop) or _looks_picked(sync)
            return loop if is_picked else None
    return None


def _is_picked(value: Value, loop: Loop) -> bool:
    pending, seen = [value], set()
    while pending:
        made = pending.pop().origin
        if made is None or made in seen or made.kind == "run":
            continue
        seen.add(made)
        if made.kind == "index" and picks_one(made, loop):
            return True
        if made.index >= loop.index:
            pending += [each for each in (made.receiver, *made.args.all()) if each.each(Array)]
    return False


def picks_one(access: Event, loop: Loop) -> bool:
    """Whether an index or item assignment takes another row or element each time round."""
    if access.name == "iteration":
        return access.node is getattr(loop.node, "iter", None) or syntax.contains(
            getattr(loop.node, "iter", access.node), access.node
        )
    index = access.node.index if isinstance(access.node, tree.Subscript) else access.node
    has_range = any(
        isinstance(each, tree.Slice) and (each.lower or each.upper) for each in syntax.walk([index])
    )
    given = access.args.positional[0]
    is_scalar = not any(isinstance(each, Array) for each in given.contents())
    return not has_range and is_scalar and loop in sources_of([given])


def _looks_picked(sync: Event) -> bool:
    """`scores[i].asscalar()` on something that was passed in."""
    if sync.name not in _SCALAR_READS or not isinstance(sync.node, tree.Call):
        return False
    is_passed_in = isinstance(sync.receiver, Unknown) or sync.name == "asscalar"
    return is_passed_in and any(
        isinstance(each, tree.Subscript) and isinstance(each.index, tree.Name | tree.Collection)
        for each in syntax.walk([sync.node.func])
    )


def describe(sync: Event) -> str:
    """The sync's name in a message."""
    phrases = {"truth test": "this truth test", "format": "formatting this array"}
    phrases |= {"print": "printing this array", "metric": "this metric update"}
    return phrases.get(sync.name, f"`{sync.name}()`")


def element_writes(program: Program) -> list[tuple[Event, Loop]]:
    """Assignments of one number at a time to an array, each with the loop that picks the place."""
    found = []
    for write in program.find("set-item"):
        if not isinstance(write.receiver, Array) or write.frame.in_data:
            continue
        value = write.args.positional[1]
        is_number = isinstance(value, Const) or (
            isinstance(value, Unknown) and value.library in ("builtins", "math", "random")
        )
        if ":" in write.node.text or not (is_number or _indexes_every_axis(write)):
            continue
        for loop in program.heat.each_round(write.frame)[:1]:
            is_many = (loop.count or _FEW_ELEMENTS + 1) > _FEW_ELEMENTS
            if program.heat.kind(loop) == "other" and is_many and picks_one(write, loop):
                found.append((write, loop))
    return found


def _indexes_every_axis(write: Event) -> bool:
    made, index = write.receiver.origin, write.args.positional[0]
    if made is None or made.short_name not in ("zeros", "ones", "empty", "full"):
        return False
    shape = made.args.get(0, "shape")
    axes = shape.length if isinstance(shape, Items) else 1 if isinstance(shape, Const) else None
    return axes == (index.length if isinstance(index, Items) else 1)
