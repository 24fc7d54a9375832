"""Whether a net's inputs are in ordinary memory.

A graph treats pinned memory, and the shared memory of a loader's workers, as another device.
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
    """The assumption for inputs of unknown origin. Testable, unless their memory may vary."""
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
    if source.api in net_effects.PINNING_ITERATORS:
        return source.origin.args.get(None, "ctx") is None and not source.cls
    return source.api == "mxnet.cpu_pinned"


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
    """The loaders, iterators and devices that decide the arrays' memory; Unknown where unclear."""
    pending: list[Value] = list(arrays)
    seen = set(pending)
    for value in pending:
        origin = value.origin
        if not isinstance(value, Array):
            yield value
        elif bases := value.alternatives or (origin and _same_memory(origin)):
            fresh = [each for base in bases for each in base.contents() if each not in seen]
            seen.update(fresh)
            pending += [each for each in fresh if isinstance(each, Array | Unknown)]
        elif origin is None:
            yield from value.device.options() if value.device else [Unknown()]
        elif value.device and _names_device(origin):
            yield from filter(_may_be_other_memory, value.device.options())


def _names_device(call: Event) -> bool:
    has_keyword = not DEVICE_KEYWORDS.isdisjoint(call.args.keywords)
    places = has_keyword or call.short_name in ("split_and_load", "array")
    return call.name in knowledge.MOVES or (call.kind == "call" and places)


def _same_memory(event: Event) -> list[Value]:
    """The inputs whose kind of memory the result has. An operator's result is always ordinary."""
    if event.name in knowledge.MOVES or event.short_name == "split_and_load":
        return []
    if event.kind == "run":
        return shares_memory_with(event) if isinstance(event.receiver, Block) else []
    if event.kind == "method" and (event.name in KEEP_MEMORY_KIND or not rows_for(event)):
        return [] if isinstance(event.receiver, Object) else [event.receiver]
    bases = shares_memory_with(event)
    return bases[:1] if event.kind != "call" else [each for each in bases if each.each(Array)]


def _may_be_other_memory(device: Value) -> bool:
    """Whether the device may not be the net's. An unknown one counts only if like `x.context`."""
    if isinstance(device, Object):
        return True
    if device.origin is None or device.origin.kind != "attribute":
        return False
    # `net.weight.data().context` is the net's own device.
    source = device.origin.receiver.origin
    return source is None or not isinstance(source.receiver, Object)
