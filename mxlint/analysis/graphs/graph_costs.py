"""Graphs that do not repay their building, or that cannot be planned ahead."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import lookups
from mxlint.analysis.events import Activation, Event, Frame, Guard
from mxlint.analysis.graphs.nets import hybridizations, parents, switches_on
from mxlint.analysis.graphs.parts import becomes_graph
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Block, Const, Unknown, Value, constant, named

_DYNAMIC_SHAPES = [
    *(f"mxnet.nd.contrib.{n}" for n in ("boolean_mask", "while_loop", "cond", "dynamic_reshape")),
    *(f"mxnet.np.{n}" for n in ("unique", "delete", "bincount", "nonzero", "linalg.lstsq")),
    *(f"mxnet.npx.{n}" for n in ("nonzero", "cond", "while_loop")),
]
_MASKS = knowledge.words("< <= > >= == !=")
_SETUP = knowledge.words("""
    __init__ name_scope add register_child initialize load_parameters load_params load_dict
    collect_params save_parameters hybridize cast reset_ctx reset_device set_nms reset_class
""")


def dynamic_shapes(program: Program) -> Iterator[tuple[Event, Event]]:
    """The traced operators whose output shape depends on values, each with the `hybridize`."""
    calls = hybridizations(program)
    if not calls:
        return
    for event in (*program.find("call", *_DYNAMIC_SHAPES), *filter(_masks, program.find("index"))):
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
    if net.api.startswith(knowledge.SYMBOL_BLOCK) or any(b.escape or b.is_several for b in family):
        return None
    done = [event for block in family for event in program.done_to(block)]
    if any(event.kind == "method" and event.name not in _SETUP for event in done):
        return None
    runs = [event for event in done if event.kind == "run" and not event.frame.forward]
    if len(runs) != 1 or runs[0].receiver is not net or net in _lent(program):
        return None
    run = runs[0]
    calls = [each for each in run.frame.chain() if isinstance(each, Activation) and each.function]
    is_symbolic = any(a.style == "sym" for value in run.args.all() for a in value.each(Array))
    if run.frame.loops or run.frame.in_data or is_symbolic or any(map(_is_reentered, calls)):
        return None
    return run


@once_per_program
def _lent(program: Program) -> set[Value]:
    """What library functions get, such as a net to draw, export or run."""
    return {
        each
        for call in program.find("call")
        if not call.name.startswith("builtins.")
        for value in call.args.all()
        for each in value.contents()
    }


def _is_reentered(call: Activation) -> bool:
    """A function that its file names again may be a callback, or call itself."""
    function = call.function
    if function is None:
        return False
    mentions = lookups.words(function.node.module)[function.name]
    return bool(function.decorators) or mentions > 2
