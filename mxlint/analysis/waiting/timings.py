"""What a program's stopwatches really measure."""

from __future__ import annotations

from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Guard, Loop
from mxlint.analysis.flow import bindings
from mxlint.analysis.graphs.nets import switches_on
from mxlint.analysis.heat import feeders, is_net_run, is_update
from mxlint.analysis.interpreter.standard import STANDARD_LIBRARY
from mxlint.analysis.interpreter.waits import is_synced
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Block, Object, Unknown, sources_of
from mxlint.source import tree

_HEAVY_OPERATORS = knowledge.words("""
    dot batch_dot matmul einsum tensordot gemm gemm2 linalg_gemm linalg_gemm2 Convolution
    convolution Deconvolution FullyConnected fully_connected RNN rnn sort argsort topk
""")
_WAITING_METHODS = knowledge.words("""
    fit score save save_parameters save_params save_checkpoint save_states export get_params
""")
_ROBUST_SUMMARIES = knowledge.words("median percentile quantile min amin sorted sort pop")
_DILUTING_ITERATIONS = 1000
_MOST_SPANS = 200
_NOT_NETS = STANDARD_LIBRARY | knowledge.OTHER_ARRAY_LIBRARIES


class Timing(NamedTuple):
    start: Event
    stop: Event
    elapsed: Event
    """The subtraction of the two."""
    events: list[Event]
    """All that happens between them."""


class ColdStart(NamedTuple):
    timing: Timing
    run: Event
    setup: Event


@once_per_program
def timings(program: Program) -> list[Timing]:
    """The measured spans. One that is only compared with a limit is a deadline, and left out."""
    found = []
    for elapsed in program.find("elapsed")[:_MOST_SPANS]:
        stop, start = (each.origin for each in elapsed.args.positional)
        if not (start and stop and start.frame.root is stop.frame.root):
            continue
        if not any(isinstance(each, tree.Compare) for each in bindings.enclosing(elapsed.node)):
            events = _between(program, start, stop.index)
            found.append(Timing(start, stop, elapsed, events))
    return found


def _between(program: Program, start: Event, end: int) -> list[Event]:
    span = program.events[start.index + 1 : end]
    return [event for event in span if event.frame.root is start.frame.root]


def queues_work(program: Program, event: Event) -> bool:
    """Whether this gives the engine enough to do that a stopwatch would notice."""
    if event.frame.in_data or event.name in _WAITING_METHODS:
        return False
    if event in _unseen_nets(program):
        return not event.frame.forward
    if event.kind == "call":
        is_ours = event.name.startswith(("mxnet.nd.", "mxnet.np.", "mxnet.npx."))
        return is_ours and event.short_name in _HEAVY_OPERATORS and not event.frame.forward
    return (is_update(event) or is_net_run(event)) and not _is_opaque(program, event)


@once_per_program
def _unseen_nets(program: Program) -> set[Event]:
    """The calls of something passed in, whose results then go to MXNet or are read as arrays."""
    found: set[Event] = set()
    for event in program.events:
        is_ours = (
            event.kind == "sync" or event.name == "backward" or event.name.startswith("mxnet.")
        )
        given = [event.receiver, *event.args.all()] if is_ours else []
        makers = [each.origin for value in given for each in value.contents()]
        makers += (e for e in sources_of(given) if isinstance(e, Event))
        makers += [event] if event.kind == "run" and event.frame.within(knowledge.RECORD) else []
        found.update(each for each in makers if each and _calls_what_was_passed_in(each))
    return found


def _calls_what_was_passed_in(event: Event) -> bool:
    callee = event.receiver
    if event.kind == "method":
        return isinstance(callee, Object) and event.name in callee.attributes
    is_unknown = isinstance(callee, Unknown) and callee.library not in _NOT_NETS
    return event.kind in ("call", "run") and not event.name and is_unknown


def _is_opaque(program: Program, event: Event) -> bool:
    """Whether code that the analysis cannot see runs here."""
    receiver = event.receiver
    if event in _unseen_nets(program):
        return False
    if event.kind == "call":
        library = event.name.partition(".")[0]
        return library not in STANDARD_LIBRARY and library not in ("mxnet", "numpy", "tqdm")
    if event.kind == "run" and isinstance(receiver, Block):
        is_known = receiver.is_hybrid or receiver.cls or receiver.api.startswith("mxnet.")
        return not is_known
    if event.kind == "run" and isinstance(receiver, Object):
        return "FeedForward" in receiver.api
    if event.kind == "run":
        return True
    is_unknown = isinstance(receiver, Unknown) and receiver.library not in STANDARD_LIBRARY
    is_plain = (
        event.name in knowledge.MOVES
        or event.name in knowledge.LOG_METHODS
        or event.name == "format"
    )
    return event.kind == "method" and is_unknown and not is_plain


def _may_wait(program: Program, event: Event) -> bool:
    if event.frame.in_data:
        return False
    if event.kind == "sync" or event.short_name in _WAITING_METHODS:
        return True
    if event.kind == "call" and event.name.startswith(("numpy.", "pickle.", "mxnet.test_utils.")):
        return any(isinstance(each, Array) for v in event.args.all() for each in v.contents())
    return _is_opaque(program, event)


def _unawaited_work(program: Program, timing: Timing) -> Event | None:
    work = next((event for event in timing.events if queues_work(program, event)), None)
    if work is None:
        return None
    # A span that began before a loop covers its earlier rounds, with the waits at their ends.
    spanned = [loop for loop in timing.stop.frame.loops if loop not in timing.start.frame.loops]
    around = [loop for loop in work.frame.loops if loop not in timing.start.frame.loops]
    later = _between(program, work, spanned[0].end if spanned else timing.stop.index)
    repeated = program.inside(around[0]) if around else []
    if not any(_may_wait(program, event) for event in (*later, *repeated)):
        return work
    return None if spanned or around else _unawaited_update(program, timing)


def _unawaited_update(program: Program, timing: Timing) -> Event | None:
    """A read of the loss waits for the forward pass, but not for the backward pass after it."""
    updates = [each for each in timing.events if is_update(each) and each.kind == "method"]
    if not updates or updates[-1].frame.loops != timing.stop.frame.loops:
        return None
    first = updates[0]
    later = _between(program, first, timing.stop.index)
    if any(_may_wait_for(program, each, first) for each in later):
        return None
    # Otherwise the next iteration's forward pass waits for it, and the times add up.
    for loop in timing.stop.frame.loops[-1:]:
        outside = (
            e
            for e in program.inside(loop)
            if not timing.start.index <= e.index <= timing.stop.index
        )
        drains = (
            e for e in outside if e.kind == "sync" and loop in program.heat.each_round(e.frame)
        )
        if not any(_may_wait_for(program, each, first) for each in drains):
            return None
    return first


def _may_wait_for(program: Program, event: Event, update: Event) -> bool:
    if event.kind != "sync":
        return _may_wait(program, event) and not is_update(event) and not is_synced(event.receiver)
    made = [each for each in sources_of([event.receiver]) if isinstance(each, Event)]
    is_output = any(each.kind == "run" for each in made)
    return not is_output or any(each.index > update.index for each in made)


def unawaited_timings(program: Program) -> list[tuple[Timing, Event]]:
    """The spans that end while their work is only queued, each with the first of that work."""
    judged = [(timing, _unawaited_work(program, timing)) for timing in timings(program)]
    # Whoever reads the same stopwatch again right after a wait means to show the difference.
    shown = {
        (timing.start, timing.stop.frame)
        for timing, work in judged
        if work is None and any(each.name in ("waitall", "wait_to_read") for each in timing.events)
    }
    return [(t, work) for t, work in judged if work and (t.start, t.stop.frame) not in shown]


def has_backlog(program: Program, clock: Event) -> bool:
    """Whether earlier work may still be queued when this clock is read."""
    for index in range(clock.index - 1, clock.frame.root.index - 1, -1):
        event = program.events[index]
        if event.kind == "sync":
            return False
        if queues_work(program, event):
            return True
    return False


def cold_starts(program: Program) -> list[ColdStart]:
    """The benchmarks that time a net's first run since it was hybridized, cast or bound."""
    found = []
    for timing in timings(program):
        run = next(
            (each for each in timing.events if is_net_run(each) and queues_work(program, each)),
            None,
        )
        if run is None or timing.start.frame.root.role == "handler":
            continue
        setup = _setup_before(program, run)
        if (
            setup
            and setup.index < timing.start.index
            and _is_benchmark(program, timing, run, setup)
        ):
            found.append(ColdStart(timing, run, setup))
    return found


def _setup_before(program: Program, run: Event) -> Event | None:
    """What leaves this run a graph to build; None if an earlier run has built it."""
    net = run.receiver
    if net.origin is None or (isinstance(net, Object) and net.escape):
        return None
    for event in reversed(program.events[net.origin.index : run.index]):
        if _is_opaque(program, event) and net in event.args.all():
            return None
        if event.receiver is not net or event.node is run.node:
            continue
        if event.kind in ("run", "call") or event.name in ("optimize_for", "forward"):
            return None
        if event.name in ("cast", "bind") or (event.name == "hybridize" and switches_on(event)):
            return event
    return net.origin if isinstance(net, Object) and net.kind == "executor" else None


def _is_benchmark(program: Program, timing: Timing, run: Event, setup: Event) -> bool:
    """Whether the span is there to tell what one call costs, and counts the first as typical."""
    loops = [loop for loop in run.frame.loops if loop not in setup.frame.loops]
    feeds = [run, *(event for event in timing.events if event.kind == "set-item")]
    given = sources_of([each for e in feeds for v in e.args.all() for each in v.contents()])
    if any(feeders(loop) or loop in given for loop in loops) or run.name == "predict":
        return False
    if any((loop.count or 0) >= _DILUTING_ITERATIONS for loop in loops):
        return False
    is_trained = any(is_update(event) for event in timing.events)
    is_one_short_run = len(loops) == 1 and loops[0].count and not timing.stop.frame.loops
    if is_trained and not is_one_short_run:
        return False
    if not loops:
        return not _is_timed_again(program, timing, run)
    return loops[0] not in timing.start.frame.loops or _counts_every_round(timing, loops[0])


def _is_timed_again(program: Program, timing: Timing, run: Event) -> bool:
    """A first call that is timed apart from the later ones is timed on purpose."""
    later = (each for each in timings(program) if each.start.index >= timing.stop.index)
    return any(e.kind == "run" and e.receiver is run.receiver for t in later for e in t.events)


def _called_name(node: tree.Node) -> str:
    match node:
        case tree.Call(func=tree.Name(id=name) | tree.Attribute(attr=name)):
            return name
    return ""


def _counts_every_round(timing: Timing, loop: Loop) -> bool:
    """For a stopwatch inside the loop: whether all its readings go into one mean."""
    frames = [*timing.start.frame.chain(loop), *timing.elapsed.frame.chain(loop)]
    statement = syntax.statement_of(timing.elapsed.node)
    is_gathered = isinstance(statement, tree.AugAssign) or any(
        _called_name(each) == "append" for each in syntax.walk([statement])
    )
    if not is_gathered or any(isinstance(frame, Guard) for frame in frames):
        return False
    return not any(
        (isinstance(node, tree.Slice) and node.lower)
        or _called_name(node) in _ROBUST_SUMMARIES
        or (isinstance(node, tree.If) and syntax.contains(loop.node, node))
        for node in syntax.walk(syntax.scope_body(statement))
        if node.start > loop.node.start
    )
