"""What the graphs of a program that is already hybridized freeze or misread."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import syntax, usage
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.graphs import graphs_in, trace_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.heat import feeders
from mxlint.analysis.nets import switches_on
from mxlint.analysis.program import Program
from mxlint.analysis.state import changed_state, may_follow
from mxlint.analysis.tracing import MODE_TESTS, Trace
from mxlint.analysis.values import Block, constant, sources_of
from mxlint.source import tree

_SIZE = re.compile(r"len\(.*|.*\.(shape|size)", re.DOTALL)


class Frozen(NamedTuple):
    hazard: Hazard
    call: Event
    """The `hybridize` call."""
    evidence: Event | tree.Node | None = None
    """The later run or assignment that the graph ignores."""


def frozen(program: Program) -> Iterator[Frozen]:
    seen: set[Block] = set()
    for call in program.find("method", "hybridize"):
        if isinstance(call.receiver, Block) and switches_on(call):
            for graph in graphs_in(program, call.receiver):
                if graph not in seen:
                    seen.add(graph)
                    yield from _in_graph(program, graph, call)


def _in_graph(program: Program, graph: Block, call: Event) -> Iterator[Frozen]:
    runs = [run for run in usage.entries(program, graph) if may_follow(run, [call])]
    is_retraced = _is_traced_again(program, graph, runs)
    for read, change in () if is_retraced else changed_state(program, graph, runs):
        # A device that changes moves the numbers, and leaves them as they are.
        if getattr(syntax.ancestors(read)[0], "keyword", None) not in ("ctx", "device"):
            yield Frozen(hazard(read, "silent", "keeps its first value in a graph"), call, change)
    for trace in filter(None, dict.fromkeys(trace_of(program, each) for each in graph.family())):
        mode_tests = {event.node for event in trace.events if event.name in MODE_TESTS}
        for found in trace.hazards:
            if found.effect != "silent" or _stops_gradients(trace, found):
                continue
            if found.node in mode_tests and trace.is_symbolic:
                if not is_retraced and (switch := usage.mode_switch(runs)):
                    yield Frozen(found, call, switch)
            elif trace.is_symbolic or not _SIZE.fullmatch(found.node.text):
                yield Frozen(found, call)
            elif _is_batch_size(found) and (run := next(filter(_has_ragged_batches, runs), None)):
                yield Frozen(found, call, run)


def _is_traced_again(program: Program, graph: Block, runs: list[Event]) -> bool:
    """Whether the program drops the graph between runs, as authors who know of freezing do."""
    return any(
        may_follow(event, runs)
        for event in program.find("method", "hybridize", "_clear_cached_op")
        if not isinstance(event.receiver, Block)
        or graph in event.receiver.family()
        or event.receiver in graph.family()
    )


def _stops_gradients(trace: Trace, found: Hazard) -> bool:
    """An ignored `autograd.pause()` does no harm beside the graph's own way to say it."""
    is_pause = found.node.text.endswith("pause()")
    return is_pause and not trace.words.isdisjoint(("stop_gradient", "BlockGrad"))


def _is_batch_size(found: Hazard) -> bool:
    outer = syntax.ancestors(found.node)[0]
    return found.node.text.startswith("len(") or outer.text.endswith(".shape[0]")


def _has_ragged_batches(run: Event) -> bool:
    """Whether it is fed by a loader that keeps its last, smaller batch."""
    loops = (each for each in sources_of(run.args.all()) if isinstance(each, Loop))
    loaders = (each for loop in loops for each in feeders(loop) if each.kind == "loader")
    choices = (each.origin.args.get(4, "last_batch") for each in loaders)
    return any(each is None or constant(each) == "keep" for each in choices)
