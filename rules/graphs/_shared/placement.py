"""Whether a net's inputs are in ordinary memory.

A graph takes pinned memory, and the shared memory of a loader's workers, for another device.
"""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.events import Event
from mxlint.analysis.flow.aliases import rows_for, shares_memory_with
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loaders.datasets import option_of, workers_of
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Array, Block, Const, Object, Unknown, Value, certain_truth
from mxlint.knowledge import net_effects
from mxlint.knowledge.arrays import KEEP_MEMORY_KIND
from mxlint.knowledge.data import MEMORY_OPTIONS
from mxlint.knowledge.devices import DEVICE_KEYWORDS

_ADVICE = "move them with `as_in_context` first"


def placement_hazards(program: Program, run: Event, inputs: list[Array]) -> Iterator[Hazard]:
    for source in _memory_sources(inputs):
        if isinstance(source, Object) and source.kind == "loader":
            yield from _loader_hazards(program, run, source)
        elif isinstance(source, Object) and _is_pinned(source):
            yield hazard(run, "breaks", f"is given arrays in pinned memory: {_ADVICE}")
        elif not (isinstance(source, Object) and _is_ordinary(source)):
            yield unknown_memory(program, run)


def unknown_memory(program: Program, run: Event) -> Hazard:
    """One run shows what an input is, unless an option or a caller may put it elsewhere."""
    may_vary = run.frame.activation.is_assumed or _has_other_memory(program)
    claim = "is given only arrays, and none in pinned or shared memory"
    return hazard(run, "doubt" if may_vary else "untried", claim)


@once_per_program
def _has_other_memory(program: Program) -> bool:
    calls = (*program.find("call"), *program.find("new"), *program.find("method"))
    options = [each.args.keywords.get(name) for each in calls for name in MEMORY_OPTIONS]
    loaders = program.of_kind("loader")
    options += [option_of(each, name) for each in loaders for name in MEMORY_OPTIONS]
    is_asked_for = any(each and certain_truth(each) is not False for each in options)
    return is_asked_for or any(map(_is_pinned, program.objects))


def _is_pinned(source: Object) -> bool:
    is_default = source.origin.args.get(None, "ctx") is None and not source.cls
    return source.api == "mxnet.cpu_pinned" or (
        source.api in net_effects.PINNING_ITERATORS and is_default
    )


def _is_ordinary(source: Object) -> bool:
    if source.kind == "device":
        return source.api != "mxnet.Context"
    return source.api in net_effects.PLAIN_ITERATORS and not source.cls


def _loader_hazards(program: Program, run: Event, loader: Object) -> Iterator[Hazard]:
    args = loader.origin.args
    options = {"from workers": workers_of(loader), "in pinned memory": args.get(8, "pin_memory")}
    for how, value in options.items():
        if isinstance(value, Const) and value.value:
            yield hazard(run, "breaks", f"is given batches {how}: {_ADVICE}")
        elif value is not None and (not isinstance(value, Const) or value.is_default):
            yield hazard(run, "doubt", f"is never given batches {how}")
    is_custom = loader.cls or loader.api != knowledge.DATA_LOADER
    if is_custom or args.get(6, "batchify_fn") is not None:
        yield unknown_memory(program, run)


def _memory_sources(arrays: list[Array]) -> Iterator[Value]:
    """The loaders, iterators and devices that decide where the arrays are; else an Unknown."""
    pending: list[Value] = list(arrays)
    seen = set(pending)
    for value in pending:
        made = value.origin
        if not isinstance(value, Array):
            yield value
        elif value.alternatives or (made and (bases := _same_memory(made))):
            inputs = value.alternatives or bases
            fresh = [each for base in inputs for each in base.contents() if each not in seen]
            fresh = [each for each in fresh if isinstance(each, Array | Unknown)]
            seen.update(fresh)
            pending += fresh
        elif made is None or made.name in knowledge.MOVES or made.kind == "call":
            yield from _named_device(value, made)


def _same_memory(made: Event) -> list[Value]:
    """The inputs whose kind of memory the result has. An operator's result is always ordinary."""
    if made.name in knowledge.MOVES or made.short_name == "split_and_load":
        return []
    if made.kind == "run":
        return shares_memory_with(made) if isinstance(made.receiver, Block) else []
    if made.kind == "method" and (made.name in KEEP_MEMORY_KIND or not rows_for(made)):
        return [] if isinstance(made.receiver, Object) else [made.receiver]
    bases = shares_memory_with(made)
    return bases[:1] if made.kind != "call" else [each for each in bases if each.each(Array)]


def _named_device(array: Array, made: Event | None) -> Iterator[Value]:
    if made is None:
        yield from array.device.options() if array.device else [Unknown()]
    elif (
        made.name in knowledge.MOVES
        or not DEVICE_KEYWORDS.isdisjoint(made.args.keywords)
        or made.short_name in ("split_and_load", "array")
    ):
        # A device that the program names and the analysis cannot work out is where the net is.
        for device in array.device.options() if array.device else ():
            is_copied = device.origin is not None and device.origin.kind == "attribute"
            if isinstance(device, Object) or (is_copied and not _is_weights(device)):
                yield device


def _is_weights(device: Value) -> bool:
    """Whether it is read off a parameter's array, as in `net.weight.data().context`."""
    array = device.origin.receiver if device.origin else device
    return array.origin is not None and isinstance(array.origin.receiver, Object)
