"""Take a batch's rows out of an array in one call."""

from __future__ import annotations

from mxlint.analysis.input.stacked_rows import StackedRows
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array, Unknown
from mxlint.codemods.plan import Plan, planner


@planner("take the rows in one call")
def take_rows(plan: Plan, program: Program, rows: StackedRows) -> None:
    call, array = rows.event.node, rows.array.text
    is_numpy = rows.event.name == "mxnet.np.stack"
    values = program.values_of(rows.indices)
    is_array = values and all(
        isinstance(each, Array) or (isinstance(each, Unknown) and each.library == "numpy")
        for each in values
    )
    indices = rows.indices.text if is_array else f"list({rows.indices.text})"
    maker = plan.spell(call, "mxnet.np.array" if is_numpy else "mxnet.nd.array")
    device = f"{array}.{'ctx' if is_numpy else 'context'}"
    plan.replace(call, f'{array}.take({maker}({indices}, ctx={device}, dtype="int64"), axis=0)')
    plan.assume(rows.array, f"{quoted(rows.array)} has two or more axes, and no index is negative")
