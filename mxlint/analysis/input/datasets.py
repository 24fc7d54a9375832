"""What a loader has to do for each sample."""

from __future__ import annotations

from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Activation, Event, Loop
from mxlint.analysis.flow.bindings import FunctionNode, parent_of
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.heat import feeders
from mxlint.analysis.interpreter.gluon import transform_of
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Array, Const, Items, Object, Unknown, Value, constant
from mxlint.knowledge import data
from mxlint.source import tree


class Work(NamedTuple):
    """`evidence` is the step that makes a data set work for each sample."""

    evidence: Event | None = None
    is_in_memory: bool = False


def chain(datasets: Value | None) -> list[Object]:
    """A data set and those that it is derived from."""
    found = datasets.each(Object) if datasets else []
    for dataset in found:
        inner = dataset.wraps.each(Object) if dataset.wraps else []
        found.extend(each for each in inner if each not in found)
    return found


def has_known_data(loader: Object) -> bool:
    """Whether all of its data sets are the project's, or are known to draw and keep nothing."""
    datasets = chain(loader.wraps)
    sources = (e for each in (loader, *datasets) if each.wraps for e in each.wraps.options())
    return all(isinstance(each, Object) for each in sources) and all(
        each.cls or each.wraps or data.FIXED_DATASETS.fullmatch(each.api) for each in datasets
    )


def fetch_of(program: Program, feeder: Object) -> Activation | None:
    """The call that stands for a loader's or an iterator's work on one sample."""
    return _fetches(program).get(feeder)


@once_per_program
def _fetches(program: Program) -> dict[Value, Activation]:
    return {each.receiver: each for each in reversed(program.activations) if each.role == "data"}


def sample_events(program: Program, feeder: Object) -> list[Event]:
    """What the project's own code does when a loader or an iterator fetches."""
    fetch = fetch_of(program, feeder)
    return program.inside(fetch) if fetch else []


def sample_functions(program: Program, feeder: Object) -> list[FunctionNode]:
    fetch = fetch_of(program, feeder)
    called = program.frames_in(fetch, Activation) if fetch else []
    return list(dict.fromkeys(each.function.node for each in called if each.function))


def work_of(program: Program, loader: Object) -> Work:
    datasets = chain(loader.wraps)
    for dataset in datasets:
        if transform_of(dataset) or data.READS_FILES.fullmatch(dataset.api):
            return Work(dataset.origin)
    events = sample_events(program, loader)
    if costly := next((event for event in events if is_costly(event)), None):
        return Work(costly)
    sources = [loader.wraps, *(each.wraps for each in datasets if not _is_materialised(each))]
    is_known = all(_holds_rows(each) for value in sources if value for each in value.options())
    return Work(is_in_memory=is_known and not any(event.kind == "call" for event in events))


def is_costly(event: Event) -> bool:
    """Whether this reads, decodes, or calls a transform that was passed in."""
    if event.kind == "method":
        return event.name in data.READING_METHODS or event.name == "decode"
    if event.kind == "run":
        return True
    return event.kind == "call" and (not event.name or bool(data.COSTLY.fullmatch(event.name)))


def _is_materialised(dataset: Object) -> bool:
    return dataset.origin.name.startswith("transform") and not transform_of(dataset)


def _holds_rows(value: Value) -> bool:
    if isinstance(value, Object):
        return bool(value.cls or value.wraps or data.HOLDS_ROWS.fullmatch(value.api))
    if isinstance(value, Unknown):
        return value.library == "numpy"
    return isinstance(value, Items | Array | Const)


def workers_of(loader: Object) -> Value | None:
    """The `num_workers` argument; None when it is left out."""
    return option_of(loader, "num_workers")


def option_of(loader: Object, name: str) -> Value | None:
    """A loader's argument; None when it is left out, or given as None."""
    given = loader.origin.args.get(data.LOADER_PARAMETERS.index(name), name)
    return None if constant(given) is None else given


def written_option(loader: Object, name: str) -> tree.Argument | None:
    return syntax.argument(loader.origin.node, data.LOADER_PARAMETERS.index(name), name)


def stock_loaders(program: Program) -> list[Object]:
    loaders = program.of_kind("loader")
    return [each for each in loaders if each.api == knowledge.DATA_LOADER and not each.cls]


def passes_over(program: Program, feeder: Object) -> list[Loop]:
    """The loops that draw batches from a loader or an iterator."""
    return _passes(program).get(feeder, [])


@once_per_program
def _passes(program: Program) -> dict[Object, list[Loop]]:
    return grouped((each, loop) for loop in program.loops for each in set(feeders(loop)))


def is_little_used(program: Program, loader: Object) -> bool:
    """Whether the loader's work is a negligible part of the program's."""
    return is_only_peeked(program, loader) or _is_read_once_beside_epochs(program, loader)


def _is_read_once_beside_epochs(program: Program, loader: Object) -> bool:
    """As a test set is, after the training."""
    loops = passes_over(program, loader)
    if loader.escape or not loops or any(map(_is_repeated, loops)):
        return False
    is_trained_on = any(program.heat.kind(each) == "training" for each in loops)
    return not is_trained_on and any(each.root in _training_roots(program) for each in loops)


def _is_repeated(loop: Loop) -> bool:
    return len(loop.loops) > 1


@once_per_program
def _training_roots(program: Program) -> set[Activation]:
    """Those that train for several epochs."""
    epochs = (each for each in program.loops if _is_repeated(each))
    return {each.root for each in epochs if program.heat.kind(each) == "training"}


def is_only_peeked(program: Program, loader: Object) -> bool:
    """Whether the program takes one batch and no more, or loops only over other loaders."""
    loops = passes_over(program, loader)
    if loader.escape or not all(loop.always_leaves for loop in loops):
        return False
    peeks = [
        event
        for event in (*program.find("call", "builtins.next"), *program.find("method", "next"))
        if any(loader in underlying(each) for each in (event.receiver, *event.args.positional))
    ]
    if loops or peeks:
        return not any(event.frame.loops for event in peeks)
    is_named = isinstance(parent_of(loader.origin.node), tree.Assign)
    return is_named and bool(_passes(program)) and not uses_of(program, loader.origin.node)


def has_workers(loader: Object, fewest: int = 1) -> bool:
    """Whether it is known to have at least so many, if only by default."""
    workers = workers_of(loader)
    count = constant(workers)
    is_per_core = workers and workers.origin and workers.origin.short_name == "cpu_count"
    return bool(is_per_core) or (type(count) is int and count >= fewest)
