"""Iterators that decode in the thread that trains."""

from __future__ import annotations

import re

from mxlint.analysis.events import Event, Loop
from mxlint.analysis.input.datasets import passes_over, sample_events
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object

_PYTHON_ITERATORS = ("mxnet.image.ImageIter", "mxnet.image.ImageDetIter")
_DECODES = re.compile(
    r".*\.(imdecode|imread|unpack_img)|PIL\.Image\.open|librosa\.(core\.)?load|soundfile\.read"
)
_WORKS_AHEAD = re.compile(r"Thread|Process|Pool|Queue|[Pp]refetch")


def decoding_step(program: Program, iterator: Object) -> Event | None:
    """Where the iterator decodes, unless it does that in the background."""
    if iterator.cls and any(_WORKS_AHEAD.search(each.node.text) for each in iterator.cls.lineage):
        return None
    calls = (event for event in sample_events(program, iterator) if event.kind == "call")
    inherited = iterator.origin if iterator.api in _PYTHON_ITERATORS else None
    return next((event for event in calls if _DECODES.fullmatch(event.name)), inherited)


def training_fed_by(program: Program, iterator: Object) -> list[Event | Loop]:
    """The `fit` calls and training loops that take its batches, with nothing in between."""
    wrappers = [each for each in program.of_kind("iterator") if each.name.startswith("Prefetching")]
    if any(iterator in given.contents() for each in wrappers for given in each.origin.args.all()):
        return []
    fits = [
        fit
        for fit in program.find("method", "fit")
        if (given := fit.args.get(0, "train_data", "X")) and iterator in given.options()
    ]
    loops = passes_over(program, iterator)
    return [*fits, *(loop for loop in loops if program.heat.kind(loop) == "training")]
