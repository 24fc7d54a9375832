"""Batches that a program stacks from the rows of one array, by hand."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.events import Event, Loop
from mxlint.analysis.flow.bindings import binding_of, variable_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Array, constant
from mxlint.source import tree

_FEWEST_ROWS = 8


class StackedRows(NamedTuple):
    event: Event
    array: tree.Node
    indices: tree.Node


def stacked_rows(program: Program) -> Iterator[StackedRows]:
    """`stack(*[array[i] for i in indices])` in a loop, outside any net."""
    for event in program.find("call", "mxnet.nd.stack", "mxnet.np.stack"):
        is_repeated = (
            program.hot(event) or event.frame.in_data or program.heat.each_round(event.frame)
        )
        axis = event.args.keywords.get("axis")
        if not is_repeated or event.frame.forward or (axis and constant(axis) != 0):
            continue
        match event.node:
            case tree.Call(args=[tree.Argument(value=tree.Comprehension() as rows), *rest]):
                found = _rows_of_one_array(program, rows)
                if found and all(each.keyword == "axis" for each in rest):
                    yield StackedRows(event, *found)


def _rows_of_one_array(
    program: Program, rows: tree.Comprehension
) -> tuple[tree.Node, tree.Node] | None:
    match rows:
        case tree.Comprehension(
            element=tree.Subscript(value=array, index=tree.Name() as index),
            generators=[tree.Generator(target=tree.Name() as target, ifs=[]) as generator],
        ) if binding_of(index) is binding_of(target) and variable_of(array):
            values = program.values_of(array)
            frames = (each.frame for each in program.evaluations_of(index))
            counts = [each.count for each in frames if isinstance(each, Loop)]
            is_few = any(count is not None and count < _FEWEST_ROWS for count in counts)
            is_array = values and all(isinstance(e, Array) and not _is_computed(e) for e in values)
            is_own = any(binding_of(each) is binding_of(target) for each in syntax.walk([array]))
            if is_array and not is_few and not is_own:
                return array, generator.iter
    return None


def _is_computed(array: Array) -> bool:
    """What comes out of a net may be a list of outputs."""
    made_by = (each for each in array.sources if isinstance(each, Event))
    return array.style == "sym" or array.origin is None or any(e.kind == "run" for e in made_by)
