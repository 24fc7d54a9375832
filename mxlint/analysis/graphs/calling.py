"""What a graph cannot be given or return: the hazards in the calls of a net."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.graphs.parts import trace_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.input.datasets import workers_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import (
    Array,
    Block,
    Const,
    Items,
    Table,
    Unknown,
    Value,
    constant,
    objects,
)
from mxlint.source import tree


def call_hazards(program: Program, runs: list[Event]) -> Iterator[Hazard]:
    layouts: dict[Value, list[set[str]]] = {}
    for run in runs:
        given = [each for value in run.args.positional for each in value.contents()]
        is_custom = isinstance(run.receiver, Block) and run.receiver.cls is not None
        if run.args.keywords:
            yield hazard(run, "breaks", "passes keywords, which a graph does not take")
        elif any(map(_is_not_array, given)):
            yield hazard(run, "breaks", "passes something other than arrays")
        elif is_custom and any(isinstance(each, Unknown) for each in given):
            yield hazard(run, "doubt", "passes only arrays")
        layout = [_layout(each) for each in run.args.positional]
        first = layout if run.args.is_open else layouts.setdefault(run.receiver, layout)
        if _differ(first, layout) or _starts_as_none(run) or _is_set_later(program, run):
            yield hazard(run, "silent", "passes other arguments than the call that is traced")
        elif (run.args.is_open or any("?" in each for each in layout)) and (
            is_custom or layout[1:]
        ):
            yield hazard(run, "doubt", "passes the same number of arrays every time")
        yield from _batch_hazards(program, run, given)
        if any(map(_is_not_array, run.result.contents())) or _holds_table_or_none(run.result):
            yield hazard(run, "breaks", "returns something other than arrays")
        elif is_custom and run.result.each(Items) and not _is_taken_apart(program, run):
            yield hazard(run, "doubt", "may return a list in place of a tuple")


def _is_not_array(value: Value) -> bool:
    if isinstance(value, Unknown):
        return value.library in ("numpy", "builtins")
    return not isinstance(value, Array) and constant(value) is not None


def _holds_table_or_none(result: Value) -> bool:
    held = [item for items in result.each(Items) for item in items.items]
    return bool(result.each(Table)) or any(constant(item) is None for item in held)


def _layout(argument: Value) -> set[str]:
    """What it may be: an "array", a "list", a "list of 2", "None", or "?" if unknown."""
    kinds = set()
    for each in argument.options():
        if isinstance(each, Items):
            makers = [item.origin for item in each.items]
            is_state = all(made and made.kind in ("run", "method") for made in makers)
            if each.is_exact:
                kinds.add(f"list of {len(each.items)}")
            else:
                kinds |= {"list"} if is_state and not each.is_filled else {"list", "?"}
        elif isinstance(each, Array):
            kinds.add("array")
        else:
            kinds.add("None" if constant(each) is None else "?")
    return kinds


def _differ(first: list[set[str]], later: list[set[str]]) -> bool:
    either = (one | other for one, other in zip(first, later, strict=False))
    return len(first) != len(later) or any(
        ("None" in each and each - {"None", "?"}) or len(each - {"array", "list", "?"}) > 1
        for each in either
    )


def _starts_as_none(run: Event) -> bool:
    """`state = None` before a loop that passes `state` and assigns it."""
    names = [each.value.text for each in run.node.args] if isinstance(run.node, tree.Call) else []
    loops = [loop for loop in run.frame.loops if loop.activation is run.frame.activation]
    return any(
        constant(loop.carried.get(name)) is None
        and loop in value.sources
        and isinstance(value, Unknown)
        for loop in loops
        for name, value in zip(names, run.args.positional, strict=False)
    )


def _is_set_later(program: Program, run: Event) -> bool:
    """`self.state` is None in the round that is analysed, and that round assigns it."""
    written = run.node.args if isinstance(run.node, tree.Call) and run.frame.loops else []
    given = zip(written, run.args.positional, strict=False)
    unset = {argument.value.text for argument, value in given if constant(value) is None}
    return any(
        change.node.text in unset
        and change.index > run.index
        and constant(change.args.positional[-1]) is not None
        and run.frame.loops[0] in change.frame.loops
        for change in ((*program.find("store"), *program.find("set-item")) if unset else ())
    )


def _is_taken_apart(program: Program, run: Event) -> bool:
    """Whether no tuple is left of the result."""
    trace = trace_of(program, run.receiver) if isinstance(run.receiver, Block) else None
    calls = trace.activations[trace.forward.node] if trace else []
    results = (each for call in calls for value in call.returned for each in value.each(Items))
    if any(inner.is_tuple for each in results for item in each.items for inner in item.each(Items)):
        return False
    outer = syntax.ancestors(run.node)[0]
    is_unpacked = isinstance(outer, tree.Assign) and isinstance(outer.targets[0], tree.Collection)
    return is_unpacked or (isinstance(outer, tree.Subscript) and ":" not in outer.index.text)


def _batch_hazards(program: Program, run: Event, given: list[Value]) -> Iterator[Hazard]:
    """Workers deliver batches in shared memory, which a graph takes for another device."""
    arrays = [each for each in given if isinstance(each, Array)]
    for loader in (each for array in arrays for each in objects(array.device, "loader")):
        workers = workers_of(loader)
        if isinstance(workers, Const) and workers.value:
            text = "is given batches from workers: move them with `as_in_context` first"
            yield hazard(run, "breaks", text)
        elif workers is not None and (not isinstance(workers, Const) or workers.is_default):
            yield hazard(run, "doubt", "is never given batches from a loader with workers")
    is_placed = all(each.device or each.origin for each in arrays) and len(arrays) == len(given)
    if not is_placed and any(workers_of(each) is not None for each in program.of_kind("loader")):
        yield hazard(run, "doubt", "is given no batch that is still in the workers' shared memory")
