"""Collect a loop's arrays in a list, and read them a few at a time, and after the loop."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis import syntax
from mxlint.analysis.arrays import reads as arrays
from mxlint.analysis.arrays.devices import runs_on_cpu
from mxlint.analysis.events import Event
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.bindings import variable_of
from mxlint.analysis.flow.effects import side_effects
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.hazards import Hazard
from mxlint.analysis.loops.iterations import runs_of
from mxlint.analysis.loops.variation import variation
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Items
from mxlint.codemods import edits
from mxlint.codemods.names import label_of
from mxlint.codemods.plan import Plan
from mxlint.codemods.splicing import spliced
from mxlint.knowledge.waiting import SCALAR_READS
from mxlint.source import tree

from .._shared.delays import delay_hazards, may_end
from .._shared.periodic_wait import ITERATIONS
from .device_totals import may_record


def read_after_loop(plan: Plan, program: Program, loop: tree.For | tree.While, sync: Event) -> None:
    """Append the array to a list, and run the statements that used it later, over that list."""
    array, first = arrays.array_read_by(sync.node), syntax.statement_of(sync.node)
    if array is None or not syntax.contains(loop, first):
        plan.refuse(sync.node, "this read is in another function than the loop")
    for outer in bindings.enclosing(sync.node):
        is_optional = isinstance(outer, tree.IfExp | tree.BoolOp | tree.Comprehension | tree.Lambda)
        plan.require(not is_optional, outer, "this read is part of a larger expression")
    plan.require(may_end(loop), loop, "this loop never ends")
    moved = _with_followers(plan, first)
    results = [_result_of(plan, each) for each in moved]
    for statement, result in zip(moved, results, strict=True):
        in_place = not isinstance(statement, tree.Assign) or result not in statement.targets
        in_place = in_place and not _is_number(result, statement, sync)
        plan.account_for(delay_hazards(program, loop, result, moved, in_place=in_place))
        for part in statement.children():
            plan.account_for(_operand_hazards(program, loop, part, sync, results))
    is_used = any(variable_of(each) in map(variable_of, results) for each in syntax.walk([array]))
    plan.require(not is_used, array, "this array depends on the result that would be late")
    if sync.name != "asscalar" and not arrays.is_always_array(program, array):
        claim = f"{quoted(array)} is an MXNet array"
        plan.assume_until_run(array, claim, *origins_of(program, array))
    pending = plan.fresh_name(loop, f"pending_{label_of(results[-1])}")
    plan.insert_before(loop, [f"{pending} = []"])
    replay, step = _replay_code(plan, loop, moved, array, pending), edits.indent_step(loop.module)
    deeper = len(edits.indent_of(first) + step) - len(edits.indent_of(loop))
    lines = [
        f"{pending}.append({_code_to_keep(plan, program, sync, array)})",
        f"if len({pending}) == {ITERATIONS}:  # an occasional read keeps memory flat",
        *(step + edits.shift(each, deeper, step[0]) for each in [*replay, f"{pending} = []"]),
    ]
    plan.require(edits.has_own_lines(first), first, "this statement shares its line")
    end = edits.line_end(first)
    lines[0] += loop.module.text[first.end : end]
    plan.replace_span(first, first.start, end, f"\n{edits.indent_of(first)}".join(lines))
    for each in moved[1:]:
        plan.delete(each)
    plan.insert_after(loop, replay)


def _with_followers(plan: Plan, first: tree.Node) -> list[tree.Node]:
    """The statement, and those right after it that use the variables which it assigns."""
    block, moved = syntax.placements(first)[0][1], [first]
    for statement in block[block.index(first) + 1 :]:
        assigned = {variable_of(target) for each in moved for target in syntax.targets(each)}
        used = {variable_of(each) for each in syntax.walk([statement])} - {None}
        if used.isdisjoint(assigned) or syntax.blocks(statement):
            break
        moved.append(statement)
    return moved


def _result_of(plan: Plan, statement: tree.Node) -> tree.Node:
    """The variable that a statement assigns, or the container that it adds to."""
    match statement:
        case (
            tree.Assign(targets=[result])
            | tree.AugAssign(target=result)
            | tree.Expr(
                value=tree.Call(func=tree.Attribute(attr="append" | "extend", value=result))
            )
        ):
            while isinstance(result, tree.Subscript):
                result = result.value
            return result
    plan.refuse(statement, "the value is used at once, not added up or collected")


def _is_number(result: tree.Node, statement: tree.Node, sync: Event) -> bool:
    """Whether `+=` makes a new number here, and changes no list or array in place."""
    if getattr(statement, "target", None) is not result or sync.name not in SCALAR_READS:
        return False
    others = [each for each in paths.definitions_reaching(result) if each is not result]
    return bool(others) and all(type(bindings.assigned_value(e)) is tree.Constant for e in others)


def _operand_hazards(
    program: Program,
    loop: tree.For | tree.While,
    node: tree.Node,
    sync: Event,
    results: list[tree.Node],
) -> Iterator[Hazard]:
    """Why a delayed statement's other operands may have changed by the time that it runs."""
    late = set(map(variable_of, results))
    if node is sync.node or variable_of(node) in late:
        return
    if not any(each is sync.node or variable_of(each) in late for each in syntax.walk([node])):
        for run in runs_of(program, loop):
            yield from variation(program, node, run)
        return
    parts = list(node.children())
    if isinstance(node, tree.Call):
        events = program.events_at(node)
        method = node.func if isinstance(node.func, tree.Attribute) else None
        is_function = bool(events) and all(each.kind == "call" and each.name for each in events)
        parts = [*node.args, *([method.value] if method and not is_function else [])]
        if any(each.kind == "sync" for each in events):
            yield Hazard(node, "breaks", "this statement reads several arrays")
        elif not isinstance(bindings.parent_of(node), tree.Expr):
            yield from (e for e in side_effects(program, [node]) if e.node is node)
        elif not (events and all(isinstance(each.receiver, Items) for each in events)):
            yield Hazard(node, "unseen", f"{quoted(parts[-1])} is a list")
    for part in parts:
        yield from _operand_hazards(program, loop, part, sync, results)


def _code_to_keep(plan: Plan, program: Program, sync: Event, array: tree.Node) -> str:
    """Code for the array to store: detached, safe from later writes, and off the GPU if large."""
    calls = ".detach()" if may_record(program, sync) else ""
    if sync.name not in SCALAR_READS and not runs_on_cpu(program):
        calls += f".copyto({plan.spell(array, 'mxnet.cpu')}())"
    elif not arrays.is_temporary(program, array):
        calls += ".copy()"
    return edits.as_operand(array) + calls if calls else array.text


def _replay_code(
    plan: Plan, loop: tree.For | tree.While, moved: list[tree.Node], array: tree.Node, pending: str
) -> list[str]:
    """The lines that run the `moved` statements once for each array in the list `pending`."""
    match moved:
        case [
            tree.Expr(value=tree.Call(func=tree.Attribute(attr="append") as method, args=[only]))
        ] if isinstance(method.value, tree.Name) and moved[0] in loop.body:
            # Only a plain name: with nothing pending, `table[key]` must not be evaluated.
            is_taken = any(getattr(each, "id", "") == "each" for each in syntax.walk([only]))
            name = plan.fresh_name(array, "each") if is_taken else "each"
            value = spliced(only, {array: name})
            return [f"{method.value.text}.extend({value} for {name} in {pending})"]
    name, step = plan.fresh_name(array, "step_result"), edits.indent_step(array.module)
    lines = [spliced(moved[0], {array: name}), *(each.text for each in moved[1:])]
    shift = len(edits.indent_of(moved[0])) - len(edits.indent_of(loop) + step)
    return [f"for {name} in {pending}:", *(step + edits.dedent(line, shift) for line in lines)]
