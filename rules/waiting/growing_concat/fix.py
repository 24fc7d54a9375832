"""Collect the pieces of a growing array in a list, and join them once after the loop."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.arrays.reads import is_temporary
from mxlint.analysis.events import Within
from mxlint.analysis.flow import aliases, bindings, paths
from mxlint.analysis.flow.bindings import variable_of
from mxlint.analysis.flow.writes import writes_during, writes_to
from mxlint.analysis.loops.iterations import runs_of
from mxlint.analysis.loops.variation import variation
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.codemods import edits
from mxlint.codemods.names import label_of
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge.python import RANGES
from mxlint.source import tree

from .._shared.delays import delay_hazards, hazards_of_keeping
from .._shared.periodic_wait import has_continue
from .detect import Growth, is_none_test


@planner("join the pieces once, after the loop")
def concat_once(plan: Plan, program: Program, growth: Growth) -> None:
    loop, call, name = growth.loop, growth.call, growth.target.text
    start, *pieces = growth.operands
    is_appended = variable_of(start) == variable_of(growth.target) and bool(pieces)
    is_plain = not syntax.has_star(pieces)
    plan.require(is_appended and is_plain, call, "the pieces are not simply added at the end")
    plan.require(len(growth.assignment.targets) == 1, call, "the array gets several names")
    for frame in growth.event.frame.chain(growth.frame):
        if isinstance(frame, Within):
            plan.refuse(frame.node, "after the loop, the join would be outside this `with` block")
    first = _first_piece_branch(growth)
    statement = first[0] if first else growth.assignment
    plan.require(first or growth.assignment.value is call, call, "not every iteration joins")
    for each in syntax.walk(pieces):
        plan.require(variable_of(each) != variable_of(start), each, "this piece needs the array")
    plan.account_for(delay_hazards(program, loop, growth.target, [statement]))
    is_spread = call.args[0].value is start
    options = call.args[len(growth.operands) if is_spread else 1 :]
    plan.require(not syntax.argument(call, None, "out"), call, "the join writes into an array")
    for option in options:
        for run in runs_of(program, loop):
            plan.account_for(variation(program, option.value, run, is_number=True))
    if first:
        plan.require(_starts_empty(growth, *first), statement, f"`{name}` may already hold pieces")
        if not is_temporary(program, pieces[0]):
            # Until the second join, the array was the first piece itself.
            for write in list(writes_during(program, pieces[0], growth.frame))[:1]:
                plan.assume(write.node, "the first piece does not change before the second comes")
    else:
        _check_start(plan, program, growth)

    parts = plan.fresh_name(loop, f"{label_of(growth.target)}_parts")
    plan.account_for(each for piece in pieces for each in hazards_of_keeping(program, piece))
    kept = [_code_to_keep(program, each) for each in pieces]
    plan.insert_before(loop, [f"{parts} = [{'' if first else name}]"])
    add = f"append({kept[0]})" if len(kept) == 1 else f"extend([{', '.join(kept)}])"
    plan.replace(statement, f"{parts}.{add}")
    arguments = [f"*{parts}" if is_spread else parts, *(each.text for each in options)]
    join = f"{name} = {call.func.text}({', '.join(arguments)})"
    step = edits.indent_step(loop.module)
    if first and growth.event.short_name.endswith("stack"):
        # Stacking a single piece would add an axis, which the original code did not.
        lines = [f"if {parts}:", f"{step}{join} if len({parts}) > 1 else {parts}[0]"]
    elif first or not _joins_at_least_once(growth):
        lines = [f"if {parts}:" if first else f"if len({parts}) > 1:", step + join]
    else:
        lines = [join]
    plan.insert_after(loop, lines)


def _code_to_keep(program: Program, piece: tree.Node) -> str:
    """The piece's code, with `.copy()` if it may be overwritten before the join."""
    # A value with no origin may be an iterator's batch, which the iterator fills again.
    is_computed = all(each.origin for each in aliases.bases_of(program.values_of(piece)))
    is_stable = is_temporary(program, piece) or (is_computed and not writes_to(program, piece))
    return piece.text if is_stable else f"{edits.as_operand(piece)}.copy()"


def _check_start(plan: Plan, program: Program, growth: Growth) -> None:
    """Check that the loop leaves the initial array alone, since the list now keeps it."""
    start = growth.operands[0]
    for definition in paths.definitions_reaching(start):
        if definition is growth.target:
            continue
        value = bindings.assigned_value(definition)
        if value is None:
            plan.assume(definition, f"the loop does not change the first {quoted(start)} in place")
        elif not is_temporary(program, value):
            plan.account_for(writes_during(program, value, growth.frame))


def _first_piece_branch(growth: Growth) -> tuple[tree.Node, tree.Node, bool] | None:
    """Match `if i == 0: out = piece` with `else: out = concat(out, piece)`, or its one-line form.

    Returns the whole statement, its test, and the test's value for the first piece.
    """
    assignment = growth.assignment
    whole: tree.Node
    match assignment.value, bindings.parent_of(assignment):
        case tree.IfExp() as choice, _:
            whole, test, is_true = assignment, choice.test, choice.orelse is growth.call
            piece = choice.body if is_true else choice.orelse
        case _, tree.If(
            body=[tree.Assign(targets=[_]) as one], orelse=[tree.Assign(targets=[_]) as other]
        ) as branch if edits.starts_own_line(branch):
            whole, test, is_true = branch, branch.test, other is assignment
            start = one if is_true else other
            if variable_of(start.targets[0]) != variable_of(growth.target):
                return None
            piece = start.value
        case _:
            return None
    pieces = growth.operands[1:]
    is_same = len(pieces) == 1 and syntax.is_same_code(piece, pieces[0])
    return (whole, test, is_true) if is_same else None


def _starts_empty(growth: Growth, statement: tree.Node, test: tree.Node, is_true: bool) -> bool:
    """Whether `test` equals `is_true`, which selects `out = piece`, in just the first iteration."""
    loop = growth.loop
    if not isinstance(test, tree.Compare):
        return False
    if is_none_test(test) and variable_of(test.left) == variable_of(growth.target):
        return _is_none_before(loop, test.left) and is_true == (test.ops == ["is"])
    match loop, test:
        case tree.For(iter=tree.Call(func=func, args=[_])), tree.Compare(
            ops=[op], comparators=[tree.Constant(value=0)]
        ) if bindings.is_builtin(func, "enumerate", *RANGES):
            is_counter = paths.definitions_reaching(test.left) == syntax.targets(loop)[:1]
            is_first = op == "==" if is_true else op in (">", "!=")
            return is_counter and is_first and statement in loop.body and not has_continue(loop)
    return False


def _is_none_before(loop: tree.For | tree.While, array: tree.Node) -> bool:
    """Whether the array is set to None earlier in the loop's own block, and notebook cell."""
    block = syntax.placements(loop)[0][1]
    is_in_cell = loop.module.is_notebook and not bindings.function_of(loop)
    starts = [each for each in paths.definitions_reaching(array) if not syntax.contains(loop, each)]
    for start in starts:
        value = bindings.assigned_value(start)
        is_none = isinstance(value, tree.Constant) and value.value is None
        is_near = not is_in_cell or paths.cell_of(start) == paths.cell_of(loop)
        if not (is_none and is_near and syntax.statement_of(start) in block[: block.index(loop)]):
            return False
    return bool(starts)


def _joins_at_least_once(growth: Growth) -> bool:
    match growth.loop:
        case tree.For(
            iter=tree.Call(func=func, args=[tree.Argument(value=tree.Constant(value=int(count)))])
        ):
            is_counted = bindings.is_builtin(func, "range") and count > 0
            is_direct = growth.assignment in growth.loop.body
            return is_counted and is_direct and not any(paths.jumps_of(growth.loop))
    return False
