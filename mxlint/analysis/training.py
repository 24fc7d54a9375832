"""What a program trains, and what may happen after what."""

from __future__ import annotations

import re
from collections.abc import Iterable

from mxlint.analysis import api
from mxlint.analysis.events import Event, Frame, Within
from mxlint.analysis.heat import is_update
from mxlint.analysis.nets import parents
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Block, Object

_PAUSE = "mxnet.autograd.pause"
_GRADIENTS = re.compile(r"backward\b|\bgrad\(|\bTrainer\(")


def recording(event: Event) -> Within | None:
    """The `autograd.record()` block that is in force for this event."""
    scope = event.frame.within(api.RECORD, _PAUSE)
    return scope if scope and api.RECORD in scope.managers else None


@once_per_program
def updates(program: Program) -> list[Event]:
    """The recordings, backward passes, optimiser steps and `fit` calls."""
    found = (*program.find("call", api.RECORD), *program.find("method"))
    return [event for event in found if event.name == "fit" or is_update(event)]


@once_per_program
def takes_gradients(program: Program) -> bool:
    """Whether any code of the program, reached or not, goes backward."""
    code = (re.sub(r"#.*", "", module.text) for module in program.modules)
    return any(_GRADIENTS.search(text) for text in code)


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


def may_follow(event: Event, frame: Frame, subject: Object) -> bool:
    """Whether the event may befall one instance of `subject` after the frame was entered."""
    if event.frame.root is not frame.root:
        # Imported modules have run by then, and uncalled functions may run in any order.
        is_building = event.frame.root is subject.origin.frame.root
        return not is_building and (event.frame.activation.is_assumed or event.index > frame.index)
    shared = (loop for loop in frame.loops if loop in event.frame.loops)
    return event.index >= frame.index or any(
        loop not in subject.origin.frame.loops for loop in shared
    )
