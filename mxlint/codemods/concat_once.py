"""Collect the pieces of a growing array in a list, and join them once after the loop."""

from __future__ import annotations

from mxlint.analysis.waiting.growing_arrays import Growth
from mxlint.codemods import edits
from mxlint.codemods.deferral import check_handlers
from mxlint.codemods.plan import NoFixError
from mxlint.findings import Edit, Fix, Note
from mxlint.source import tree


def concat_once(growth: Growth) -> Fix | Note:
    try:
        changes = _edits(growth)
    except NoFixError as error:
        return error.note
    is_local = isinstance(growth.target, tree.Name) and not growth.is_shared
    assumptions = () if is_local else (f"no other code looks at `{growth.target.text}` meanwhile",)
    return Fix("Join the pieces once, after the loop", tuple(changes), assumptions)


def _edits(growth: Growth) -> list[Edit]:
    loop, statement, name = growth.loop, growth.statement, growth.target.text
    operands = growth.operands
    if not edits.has_own_lines(loop) or not edits.has_own_lines(statement) or loop.orelse:
        raise NoFixError(loop, "the join cannot be put after this loop")
    if operands[0].text != name or any(isinstance(each, tree.Starred) for each in operands):
        raise NoFixError(growth.call, "the pieces are not simply added at the end")
    if growth.is_recorded_apart:
        raise NoFixError(growth.call, "after the loop, the join would be outside `record()`")
    if growth.has_varying_options or growth.has_other_writes:
        raise NoFixError(growth.call, f"the rounds do not all add to `{name}` in the same way")
    if growth.is_start_overwritten:
        raise NoFixError(loop, f"the loop writes into the array that `{name}` starts as")
    check_handlers(loop, name)
    if growth.first and "#" in statement.text:
        raise NoFixError(statement, "the comments in this branch would be lost")
    parts = edits.fresh_name(loop.module, f"{name.rpartition('.')[2].lstrip('_')}_parts")
    pieces = [
        f"{edits.as_operand(each)}.copy()" if growth.needs_copy else each.text
        for each in operands[1:]
    ]
    add = f"append({pieces[0]})" if len(pieces) == 1 else f"extend([{', '.join(pieces)}])"
    join, step = f"{name} = {_join(growth, parts)}", edits.indent_step(loop.module)
    is_kept = growth.first is None
    changes = [
        edits.insert_before(loop, [f"{parts} = [{name if is_kept else ''}]"]),
        edits.replace(statement, f"{parts}.{add}"),
    ]
    condition = f"len({parts}) > 1" if is_kept else parts
    if is_kept and growth.runs_surely:
        return [*changes, edits.insert_after(loop, [join])]
    if not is_kept and not growth.starts_empty:
        raise NoFixError(statement, f"`{name}` may already hold pieces when the loop starts")
    return [*changes, edits.insert_after(loop, [f"if {condition}:", step + join])]


def _join(growth: Growth, parts: str) -> str:
    call = growth.call
    is_spread = call.args[0].value is growth.operands[0]
    options = call.args[len(growth.operands) if is_spread else 1 :]
    arguments = [f"*{parts}" if is_spread else parts, *(each.text for each in options)]
    return f"{call.func.text}({', '.join(arguments)})"
