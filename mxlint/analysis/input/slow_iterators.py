"""Iterators that decode in the thread that trains."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow.bindings import binding_of, parent_of
from mxlint.analysis.input.datasets import passes_over, sample_events
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object
from mxlint.knowledge import data
from mxlint.source import tree


def decoding_step(program: Program, iterator: Object) -> Event | None:
    """Where the iterator decodes, unless it does that in the background."""
    classes = [each.node for each in iterator.cls.lineage] if iterator.cls else []
    if "Prefetching" in iterator.api or any(map(_names_background_library, syntax.walk(classes))):
        return None
    calls = (event for event in sample_events(program, iterator) if event.kind == "call")
    inherited = iterator.origin if iterator.api in data.PYTHON_ITERATORS else None
    return next((event for event in calls if data.DECODES.fullmatch(event.name)), inherited)


def _names_background_library(node: tree.Node) -> bool:
    binding = binding_of(node) if isinstance(node, tree.Name) else None
    aliases = (e for e in (binding.definitions if binding else ()) if isinstance(e, tree.Alias))
    sources = (getattr(parent_of(each), "source", each.name) for each in aliases)
    return any(each.partition(".")[0] in data.BACKGROUND_LIBRARIES for each in sources)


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
