"""What makes a net that the program hybridizes fail at its first call."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.events import Event, Guard
from mxlint.analysis.flow import order
from mxlint.analysis.flow.bindings import is_builtin
from mxlint.analysis.flow.handlers import handlers_around
from mxlint.analysis.graphs.frozen import graphs_that_run, share_a_switch
from mxlint.analysis.graphs.net_uses import entries
from mxlint.analysis.graphs.nets import switches_on
from mxlint.analysis.graphs.parts import trace_of
from mxlint.analysis.graphs.symbolic import evidently_broadcasts, is_one_array
from mxlint.analysis.graphs.tracing import Trace
from mxlint.analysis.hazards import Hazard
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, Block, Const, named
from mxlint.source import tree


class Crash(NamedTuple):
    hazard: Hazard
    trace: Trace
    call: Event
    """The `hybridize` call."""


def crashes(program: Program) -> Iterator[Crash]:
    """The first failure in each forward method."""
    calls = program.find("method", "hybridize")
    if not all(map(switches_on, calls)):
        return
    seen: set[Trace] = set()
    for call in calls:
        for graph in (
            graphs_that_run(program, call.receiver) if isinstance(call.receiver, Block) else ()
        ):
            runs = [e for e in entries(program, graph) if order.is_seen_after(e, [call], graph)]
            if runs and _has_fallback(runs[0]):
                continue
            for block in graph.family() if runs else ():
                trace = trace_of(program, block)
                if trace and trace not in seen:
                    seen.add(trace)
                    found = (e for e in trace.hazards if _fails(program, trace, block, e, call))
                    if first := min(found, key=lambda each: each.node.start, default=None):
                        yield Crash(first, trace, call)


def _has_fallback(run: Event) -> bool:
    """Whether the program may catch the failure and go on without the graph."""
    return any(
        each.test is None or not is_builtin(each.test, "KeyboardInterrupt")
        for around in handlers_around(run.node, run.frame)
        for each in getattr(around, "handlers", ())
    )


def _fails(program: Program, trace: Trace, block: Block, found: Hazard, call: Event) -> bool:
    if found.effect != "breaks" or share_a_switch(call, found):
        return False
    if trace.is_symbolic and trace.forward.name != "hybrid_forward":
        return False
    return any(
        _is_fatal(trace, event)
        for event in program.events_at(found.node)
        if event.frame.forward and event.frame.forward.receiver is block and _always_runs(event)
        if event.frame.root is call.frame.root
    )


def _always_runs(event: Event) -> bool:
    guards = (each for each in event.frame.chain() if isinstance(each, Guard) and each.forward)
    return all(isinstance(each.test, Const) and not each.test.is_default for each in guards)


def _is_fatal(trace: Trace, event: Event) -> bool:
    on_array = isinstance(event.receiver, Array)
    if event.kind in ("augment", "set-item"):
        return on_array
    if not trace.is_symbolic:
        return on_array and event.name == "detach"
    if event.kind in ("attribute", "sync", "method"):
        return on_array and event.name != "format" and event.name != "print"
    if event.kind == "call":
        has_inputs = any(each.each(Array) for each in event.args.all())
        return (
            event.name.startswith("mxnet.nd.")
            and has_inputs
            and event.receiver is not named(knowledge.F)
        )
    if event.kind == "operator":
        return evidently_broadcasts(event)
    return event.kind == "index" and (is_one_array(event.receiver) or _has_several_axes(event))


def _has_several_axes(index: Event) -> bool:
    return isinstance(getattr(index.node, "index", None), tree.Collection)
