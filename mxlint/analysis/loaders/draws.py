"""The random numbers that the code for one sample draws."""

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
"""Python's `random` is reseeded in each worker; NumPy's and MXNet's numbers would repeat."""


def draws_of(program: Program, loader: Object) -> Draws:
    """Library code that is not known to be fixed counts as drawing: a spare seed is harmless."""
    events = sample_events(program, loader)
    drawn = [e.name for e in events if e.kind == "call" and knowledge.is_random(e.name)]
    datasets = chain(loader.wraps)
    transforms = [each for dataset in datasets if (each := transform_of(dataset))]
    held = [each for value in (*transforms, *state_of(loader)) for each in value.contents()]
    calls = [e for e in (*(each.origin for each in held), *events) if e and e.kind == "call"]
    called = [e.receiver for e in events if e.kind in ("call", "run") and not e.name]
    called += [each for value in transforms for each in value.options()]
    is_for_training = constant(option_of(loader, "shuffle")) is True
    if (
        any(not name.startswith("random.") for name in drawn)
        or any(data.AUGMENTS.fullmatch(each.name) for each in calls)
        or any(map(_is_unseen, called))
        or (is_for_training and any(each.api.startswith("gluoncv.") for each in datasets))
    ):
        return "repeated"
    return "reseeded" if drawn else "none"


def _is_unseen(code: Value) -> bool:
    made = code.origin
    is_library = made is not None and made.name.partition(".")[0] in knowledge.LIBRARIES
    return isinstance(code, Unknown) and not is_library
