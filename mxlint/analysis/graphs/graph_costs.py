"""Graphs that do not repay their building, or that cannot be planned ahead."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis.events import Event, Frame, Guard
from mxlint.analysis.flow.order import unknown_timing
from mxlint.analysis.graphs.net_uses import net_uses
from mxlint.analysis.graphs.nets import hybridizations, parents, switches_on
from mxlint.analysis.graphs.parts import becomes_graph
from mxlint.analysis.graphs.untraceable import has_dynamic_shape
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Block, Const, Unknown, constant, named

_MASKS = knowledge.words("< <= > >= == !=")


def dynamic_shapes(program: Program) -> Iterator[tuple[Event, Event]]:
    """The traced operators whose output shape depends on values, each with the `hybridize`."""
    calls = hybridizations(program)
    if not calls:
        return
    traced = (each for each in program.find("call") if each.frame.forward)
    operators = (each for each in traced if has_dynamic_shape(each))
    for event in (*operators, *filter(_masks, program.find("index"))):
        forward = event.frame.forward
        block = forward.receiver if forward else None
        is_traced = isinstance(block, Block) and block in calls and becomes_graph(program, block)
        if isinstance(block, Block) and is_traced and not _is_imperative_branch(program, event):
            yield event, calls[block][-1]


def _masks(index: Event) -> bool:
    made = index.args.positional[0].origin if index.args.positional else None
    return made is not None and made.kind == "operator" and made.name in _MASKS


def _is_imperative_branch(program: Program, event: Event) -> bool:
    """In 1.x, `mx.nd` operators only run on the untraced side of an `F is nd` test."""
    is_direct = event.kind == "call" and event.receiver is not named(knowledge.F)
    return is_direct and event.name.startswith("mxnet.nd.") and program.version < (2, 0)


class Rebuild(NamedTuple):
    call: Event
    cause: Frame


def hot_rebuilds(program: Program) -> list[Rebuild]:
    """The hot calls that drop the graph, or the weights, of a net that outlives the round."""
    found = []
    for call in program.find("method", "hybridize", "cast", "optimize_for"):
        cause = program.hot(call)
        if cause and _outlives(call, cause) and not _is_guarded(call, cause):
            keeps_graph = constant(call.args.keywords.get("clear")) is False
            if (
                not keeps_graph
                and not _is_for_export(program, call, cause)
                and (call.name != "hybridize" or switches_on(call))
            ):
                found.append(Rebuild(call, cause))
    return found


def _is_for_export(program: Program, call: Event, cause: Frame) -> bool:
    exports = (each for each in program.find("method", "export") if program.hot(each) is cause)
    return any(each.receiver is call.receiver for each in exports)


def _outlives(call: Event, cause: Frame) -> bool:
    net = call.receiver
    if isinstance(net, Block):
        return not net.origin.frame.is_inside(cause) and not net.is_several
    is_passed_in = isinstance(net, Unknown) and not net.origin and not net.sources
    return is_passed_in and call.name == "hybridize" and call.frame.activation is cause.activation


def _is_guarded(call: Event, cause: Frame) -> bool:
    """An option's test comes out the same in every round; any other may not."""
    guards = (frame for frame in call.frame.chain(cause) if isinstance(frame, Guard))
    return any(guard.body and not isinstance(guard.test, Const) for guard in guards)


@once_per_program
def one_shot_hybridizations(program: Program) -> dict[Event, Event]:
    """Each `hybridize` in a script that then runs the net just once, with that run."""
    entry = program.entry
    if entry.is_notebook or program.find("call", *knowledge.CLOCKS):
        return {}
    found = {}
    for call in program.find("method", "hybridize"):
        net, root = call.receiver, call.frame.root
        if not isinstance(net, Block) or not switches_on(call) or "backend" in call.args.keywords:
            continue
        if call.node.module is not entry or root.role != "module" or call.frame.loops:
            continue
        run = _only_run(program, net)
        if run and run.index > call.index and run.frame.root is root:
            found[call] = run
    shared = {call.node for call in program.find("method", "hybridize") if call not in found}
    return {call: run for call, run in found.items() if call.node not in shared}


def _only_run(program: Program, net: Block) -> Event | None:
    family = net.family()
    if not becomes_graph(program, net) or net.part_of or net in parents(program):
        return None
    if net.api.startswith(knowledge.SYMBOL_BLOCK) or any(each.is_several for each in family):
        return None
    if any(e.meaning == "unknown" or e.use.name == "export" for e in net_uses(program, net)):
        return None
    done = [event for block in family for event in program.done_to(block)]
    runs = [event for event in done if event.kind == "run" and not event.frame.forward]
    if len(runs) != 1 or runs[0].receiver is not net:
        return None
    run = runs[0]
    is_symbolic = any(a.style == "sym" for value in run.args.all() for a in value.each(Array))
    if run.frame.loops or run.frame.in_data or is_symbolic or unknown_timing(program, run.node):
        return None
    return run
