"""How much work a loader does for each sample."""

from __future__ import annotations

from mxlint.analysis.events import Activation, Event, Loop
from mxlint.analysis.flow.bindings import parent_of
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.interpreter.gluon import transform_of
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.loaders.datasets import chain, passes, passes_over, sample_events
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Const, Items, Object, Unknown, Value
from mxlint.knowledge import data
from mxlint.source import tree


def costly_step(program: Program, loader: Object) -> Event | None:
    """The data set, transform or call that reads, decodes or transforms each sample."""
    for dataset in chain(loader.wraps):
        if transform_of(dataset) or data.READS_FILES.fullmatch(dataset.api):
            return dataset.origin
    return next(filter(_is_costly, sample_events(program, loader)), None)


def is_in_memory(program: Program, loader: Object) -> bool:
    """Whether the loader only picks ready samples out of arrays or lists."""
    has_calls = any(event.kind == "call" for event in sample_events(program, loader))
    if has_calls or costly_step(program, loader):
        return False
    lazy = [dataset for dataset in chain(loader.wraps) if not _is_transformed_eagerly(dataset)]
    sources = [wrapper.wraps for wrapper in (loader, *lazy) if wrapper.wraps]
    return all(_holds_rows(option) for source in sources for option in source.options())


def _is_costly(event: Event) -> bool:
    """Whether the event reads, decodes, or runs a block or an unknown function (no `name`)."""
    if event.kind == "method":
        return event.name in data.READING_METHODS or event.name == "decode"
    if event.kind == "run":
        return True
    return event.kind == "call" and (not event.name or bool(data.COSTLY.fullmatch(event.name)))


def _is_transformed_eagerly(dataset: Object) -> bool:
    return dataset.origin.name.startswith("transform") and not transform_of(dataset)


def _holds_rows(value: Value) -> bool:
    """Whether the value is an array, a list or a data set that does not load samples itself."""
    if isinstance(value, Object):
        return bool(value.cls or value.wraps or data.HOLDS_ROWS.fullmatch(value.api))
    if isinstance(value, Unknown):
        return value.library == "numpy"
    return isinstance(value, Items | Array | Const)


def is_little_used(program: Program, loader: Object) -> bool:
    """Whether the loader's work is a negligible part of the program's."""
    return _is_only_peeked(program, loader) or _is_read_once_beside_epochs(program, loader)


def _is_read_once_beside_epochs(program: Program, loader: Object) -> bool:
    """Whether the loader is read only once, as a test set is, in code that trains for epochs."""
    loops = passes_over(program, loader)
    if loader.escape or not loops or any(map(_is_repeated, loops)):
        return False
    is_trained_on = any(program.heat.kind(each) == "training" for each in loops)
    return not is_trained_on and any(each.root in _training_roots(program) for each in loops)


def _is_repeated(loop: Loop) -> bool:
    return len(loop.loops) > 1


@once_per_program
def _training_roots(program: Program) -> set[Activation]:
    """The scripts and entry functions that train for several epochs."""
    epochs = (each for each in program.loops if _is_repeated(each))
    return {each.root for each in epochs if program.heat.kind(each) == "training"}


def _is_only_peeked(program: Program, loader: Object) -> bool:
    """Whether the program takes only the loader's first few batches, or uses only other loaders."""
    loops = passes_over(program, loader)
    if loader.escape or not all(loop.always_leaves for loop in loops):
        return False
    peeks = []
    for call in (*program.find("call", "builtins.next"), *program.find("method", "next")):
        if any(loader in underlying(value) for value in (call.receiver, *call.args.positional)):
            peeks.append(call)
    if loops or peeks:
        return not any(event.frame.loops for event in peeks)
    is_named = isinstance(parent_of(loader.origin.node), tree.Assign)
    return is_named and bool(passes(program)) and not uses_of(program, loader.origin.node)
