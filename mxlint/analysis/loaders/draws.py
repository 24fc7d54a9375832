from __future__ import annotations

from typing import Literal

from mxlint import knowledge
from mxlint.analysis.interpreter.gluon import transform_of
from mxlint.analysis.loaders.changed_data import state_of
from mxlint.analysis.loaders.datasets import chain, option_of, sample_events
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object, Unknown, Value, constant
from mxlint.knowledge import data

Draws = Literal["none", "reseeded", "repeated"]
"""Workers draw nothing, from `random` (which each reseeds), or the same numbers as each other."""


def draws_of(program: Program, loader: Object) -> Draws:
    """How the loader's workers would draw. Unseen code is "repeated": a needless seed is safe."""
    events, datasets = sample_events(program, loader), chain(loader.wraps)
    samplers = [e.name for e in events if e.kind == "call" and knowledge.is_random(e.name)]
    if any(not name.startswith("random.") for name in samplers):
        return "repeated"
    transforms = list(filter(None, map(transform_of, datasets)))
    origins = [e.origin for value in (*transforms, *state_of(loader)) for e in value.contents()]
    calls = [event for event in (*origins, *events) if event and event.kind == "call"]
    callees = [e.receiver for e in events if e.kind in ("call", "run") and not e.name]
    callees += [option for transform in transforms for option in transform.options()]
    if any(data.AUGMENTS.fullmatch(call.name) for call in calls) or any(map(_is_unseen, callees)):
        return "repeated"
    is_for_training = constant(option_of(loader, "shuffle")) is True
    if is_for_training and any(dataset.api.startswith("gluoncv.") for dataset in datasets):
        return "repeated"
    return "reseeded" if samplers else "none"


def _is_unseen(code: Value) -> bool:
    made = code.origin
    is_library = made is not None and made.name.partition(".")[0] in knowledge.LIBRARIES
    return isinstance(code, Unknown) and not is_library
