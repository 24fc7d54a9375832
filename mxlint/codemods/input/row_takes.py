"""Take a batch's rows out of an array in one call."""

from __future__ import annotations

from mxlint.analysis.flow import arrays
from mxlint.analysis.input.stacked_rows import StackedRows
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array
from mxlint.codemods.plan import Plan, planner


@planner("take the rows in one call")
def take_rows(plan: Plan, program: Program, rows: StackedRows) -> None:
    call, array = rows.event.node, rows.array.text
    values = program.values_of(rows.indices)
    is_numpy = bool(values) and all(getattr(each, "library", "") == "numpy" for each in values)
    is_mxnet = any(isinstance(each, Array) for each in values)
    if rows.event.name == "mxnet.nd.stack":
        has_axis = is_mxnet or arrays.rank_of(program, rows.array) == 1
        plan.require(not has_axis, call, "`mx.nd` gives each of these rows an axis of length 1")
    # Unlike `take`, an index counts a negative row from the end, and fails on one out of range.
    indices = rows.indices.text if is_numpy or is_mxnet else f"list({rows.indices.text})"
    plan.replace(call, f"{array}[{indices}]")
    claim = f"one index into {quoted(rows.array)} gives the shape that the stacked rows had"
    plan.assume_until_run(call, claim)
