"""What a program trains, and what may happen after what."""

from __future__ import annotations

import re
from collections.abc import Iterable

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event, Frame, Within
from mxlint.analysis.graphs.nets import parents
from mxlint.analysis.heat import is_net_run, is_update
from mxlint.analysis.interpreter.waits import is_synced
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Block, Object

_PAUSE = "mxnet.autograd.pause"
_GRADIENTS = re.compile(r"backward\(|\.backward\b|\bgrad\(|\bTrainer\(")


def recording(event: Event) -> Within | None:
    """The `autograd.record()` block that is in force for this event."""
    scope = event.frame.within(knowledge.RECORD, _PAUSE)
    return scope if scope and knowledge.RECORD in scope.managers else None


@once_per_program
def updates(program: Program) -> list[Event]:
    """The recordings, backward passes, optimiser steps and `fit` calls."""
    found = (*program.find("call", knowledge.RECORD), *program.find("method"))
    return [event for event in found if event.name == "fit" or is_update(event)]


@once_per_program
def takes_gradients(program: Program) -> bool:
    """Whether any code of the program goes backward, even unreached or commented out."""
    return any(_GRADIENTS.search(module.text) for module in program.modules)


def holders(program: Program, block: Block) -> list[Block]:
    """This block and all blocks above it."""
    found = [block]
    for each in found:
        above = [*parents(program).get(each, ()), *([each.part_of] if each.part_of else [])]
        found.extend(parent for parent in above if parent not in found)
    return found


def recorded_runs(program: Program, blocks: Iterable[Block]) -> list[Event]:
    done = (event for block in blocks for event in program.done_to(block))
    return [event for event in done if event.kind == "run" and recording(event)]


@once_per_program
def _parameter_uses(program: Program) -> dict[Block, list[Event]]:
    found: dict[Block, list[Event]] = {}
    for event in (*program.find("method"), *program.find("store")):
        used = event.receiver
        if isinstance(used, Object) and used.kind in ("parameter", "parameters") and used.wraps:
            for block in used.wraps.each(Block):
                found.setdefault(block, []).append(event)
    return found


def parameter_uses(program: Program, blocks: Iterable[Block]) -> list[Event]:
    """The methods called, and the attributes set, on these blocks' parameters."""
    return [event for block in blocks for event in _parameter_uses(program).get(block, ())]


def may_befall(event: Event, frame: Frame, subject: Object) -> bool:
    """Whether the event may befall one instance of `subject` after the frame was entered."""
    if event.frame.root is not frame.root:
        # Imported modules have run by then, and uncalled functions may run in any order.
        is_building = event.frame.root is subject.origin.frame.root
        return not is_building and (event.frame.activation.is_assumed or event.index > frame.index)
    shared = (loop for loop in frame.loops if loop in event.frame.loops)
    return event.index >= frame.index or any(
        loop not in subject.origin.frame.loops for loop in shared
    )


def recorded_inference(program: Program, record: Event) -> Event | None:
    """A net's run under this `record()` call, if no unseen code can go backward from it."""
    root = record.frame.root
    after = (program.events[index] for index in range(record.index + 1, root.end))
    runs = (event for event in after if event.frame.root is root and is_net_run(event))
    run = next(runs, None)
    scope = recording(run) if run else None
    if not run or not scope or not syntax.contains(scope.node, record.node):
        return None
    if (root, run) in _given_to_unseen_code(program):
        return None
    calls = [each for each in run.frame.chain() if isinstance(each, Activation)]
    returned = (each for call in calls[-2:] for value in call.returned for each in value.contents())
    may_be_array = any(run in each.sources and not is_synced(each) for each in returned)
    return None if run.frame.activation.is_assumed and may_be_array else run


@once_per_program
def _given_to_unseen_code(program: Program) -> set[tuple[Activation, Event | Frame]]:
    """The sources of the values that unseen code gets, each with the root that hands it over."""
    return {
        (event.frame.root, source)
        for event in filter(_is_unseen, program.events)
        for value in event.args.all()
        for each in value.contents()
        if not is_synced(each)
        for source in each.sources
    }


def _is_unseen(event: Event) -> bool:
    if event.kind == "run":
        return not isinstance(event.receiver, Object)
    library = event.name.partition(".")[0]
    return event.kind == "call" and library not in knowledge.LIBRARIES and library != "builtins"
