"""Loaders and iterators that are built again and again."""

from __future__ import annotations

import re

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Frame, Loop
from mxlint.analysis.input.datasets import passes_over
from mxlint.analysis.program import Program
from mxlint.analysis.values import Object, Value, sources_of
from mxlint.source import tree


def batch_loop_around(program: Program, feeder: Object) -> Frame | None:
    """The loop or handler that builds this for each batch or sample."""
    made = feeder.origin
    if feeder.cls or feeder.name not in ("DataLoader", "NDArrayIter"):
        return None
    if (cause := program.hot(made)) and not _holds_whole_pass(program, feeder, cause):
        return cause
    loops = program.heat.each_round(made.frame)[:1]
    return loops[0] if loops and _holds_one_batch(program, feeder, loops[0]) else None


def _holds_whole_pass(program: Program, feeder: Object, cause: Frame) -> bool:
    """A shard, a request's many samples or a validation set are worth an iterator."""
    return not isinstance(cause, Loop) or (
        not _is_single(feeder)
        and (
            program.heat.kind(cause) != "training"
            or _batch_size(feeder) is None
            or bool(passes_over(program, feeder))
        )
    )


def _batch_size(feeder: Object) -> tree.Argument | None:
    return syntax.argument(feeder.origin.node, 1 if feeder.kind == "loader" else 2, "batch_size")


def _is_single(feeder: Object) -> bool:
    """Whether the batch size is that of the data itself, or left at one sample."""
    size = _batch_size(feeder)
    if size is None:
        return feeder.kind == "iterator"
    return size.value.text == "1" or bool(
        re.fullmatch(r"len\(.*\)|.*\.shape\[0\]", size.value.text)
    )


def _holds_one_batch(program: Program, feeder: Object, loop: Loop) -> bool:
    """Whether the round's data is cut, or fetched, by the very size of a batch."""
    size = _batch_size(feeder)
    data = syntax.argument(feeder.origin.node, 0, "data", "dataset")
    if size is None or data is None or loop.activation is not feeder.origin.frame.activation:
        return False
    if isinstance(size.value, tree.Constant) or not _varies(program, feeder.origin, loop, set()):
        return False
    names = {each.id for each in syntax.walk([data]) if isinstance(each, tree.Name)}
    makers = [
        each.value
        for each in syntax.statements(getattr(loop.node, "body", []))
        if isinstance(each, tree.Assign)
        and each.end < data.start
        and not names.isdisjoint(syntax.assigned_names([each]))
    ]
    wanted = re.escape(size.value.text)
    cut = re.compile(rf":\s*\w+\s*\+\s*{wanted}\s*\]|\+\s*1\)\s*\*\s*{wanted}\s*\]")
    fetched = any(
        isinstance(maker, tree.Call)
        and "Dataset" not in maker.func.text
        and any(each.value.text == size.value.text and not each.keyword for each in maker.args)
        for maker in makers
    )
    return fetched or any(cut.search(each.text) for each in (data, *makers))


def epoch_loop_around(program: Program, loader: Object) -> Loop | None:
    """The loop that builds this loader anew in each round, although nothing about it changes."""
    for loop in program.heat.each_round(loader.origin.frame)[:1]:
        is_repeated = program.heat.kind(loop) in ("epoch", "short", "other") and loop.count != 1
        is_used = any(loop in each.loops for each in passes_over(program, loader))
        if is_repeated and is_used and not _varies(program, loader.origin, loop, set()):
            return loop
    return None


def _varies(program: Program, made: Event, loop: Loop, seen: set[Value]) -> bool:
    given = [made.receiver, *made.args.all()]
    if any(each is loop or each.index >= loop.index for each in sources_of(given)):
        return True
    for value in (each for argument in given for each in argument.contents()):
        if value in seen:
            continue
        seen.add(value)
        if any(_changes(event) and loop in event.frame.loops for event in program.done_to(value)):
            return True
        origin = value.origin
        if origin is None or loop not in origin.frame.loops:
            continue
        if not isinstance(value, Object) or _varies(program, origin, loop, seen):
            return True
    return False


def _changes(event: Event) -> bool:
    is_setter = event.kind == "method" and event.name.startswith(("set_", "shuffle", "reset"))
    return not event.frame.in_data and (event.kind == "store" or is_setter)
