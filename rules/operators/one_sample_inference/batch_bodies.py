"""Split the code for one sample into three parts: prepare each, run all, and use each result."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.bindings import Variable
from mxlint.analysis.loops.iterations import Iteration, Step, overlap
from mxlint.analysis.loops.variation import variables_in
from mxlint.analysis.syntax import quoted
from mxlint.codemods import edits
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan
from mxlint.codemods.splicing import indented, spliced, with_comments
from mxlint.source import tree

from .._shared import row_wise
from .._shared.stacking import Samples, Stacker
from .unstacking import Unstacker

RunBatch = Callable[[Stacker, Unstacker], bool]
"""Writes the call for a whole batch. True if that replaces the call's whole statement."""


class BatchBody(NamedTuple):
    lines: list[str]
    """The body of a function for one batch, without the `return` of its results."""
    results: str
    """What yields a value of `target` for each sample."""
    target: str
    uses: list[str]
    """The statements for one sample's result."""
    early: list[tree.Node]
    """The old code that `lines` stands for."""


def batch_body(
    plan: Plan, step: Step, samples: Samples, names: Names, run: RunBatch, collect: str = "{}"
) -> BatchBody:
    """`collect` is what to do with the value of a comprehension's element."""
    iteration, call = step
    plan.require(
        row_wise.is_unconditional(iteration, call), call, "it does not run for every sample"
    )
    is_block = not isinstance(iteration.node, tree.Generator)
    for statement in iteration.body if is_block else ():
        plan.require(edits.has_own_lines(statement), statement, "it shares its line")
    trial = Stacker(Plan(""), iteration, call, samples, Names.in_function(call))
    run(trial, Unstacker(trial, set()))
    before = _preparation(trial)
    after = [each for each in iteration.body if each not in before and each not in trial.moved]
    _check_order(plan, iteration, before, trial.leaves, after)
    _check_variables(plan, iteration, before, trial.leaves)
    lines: list[str] = []
    if before:
        lines, samples = _prepare(iteration, before, [*trial.leaves, *after], samples, names)
    stacker = Stacker(plan, iteration, call, samples, names)
    carried = {each.strip("()[] ") for each in samples.target.split(",")}
    unstacker = Unstacker(stacker, carried)
    is_replaced = run(stacker, unstacker)
    after = [e for e in iteration.body if e not in before and e not in stacker.moved]
    after = [each for each in after if each is not stacker.anchor or not is_replaced]
    if is_block:
        uses = list(filter(None, map(unstacker.rewritten, after)))
    else:
        uses = [_collected(after[0], unstacker.changes_in(after[0]), collect)]
    columns = dict(unstacker.columns)
    if not columns or _reads_sample(stacker, unstacker, before, after):
        target = f"({samples.target})" if _is_bare_tuple(samples.target) else samples.target
        columns = {target if columns else samples.target: samples.code, **columns}
    over = (
        f"zip({', '.join(columns.values())})" if len(columns) > 1 else next(iter(columns.values()))
    )
    lines += stacker.lines
    if not any(".asnumpy()" in each for each in lines) and not unstacker.given:
        wait = f"{plan.spell_waitall(call)}()  # noqa: MX201"
        lines += ["# An error of this batch has to show here.", wait]
    early = [*before, *stacker.moved, *call.args, *unstacker.computed]
    return BatchBody(lines, over, ", ".join(columns), uses or ["pass"], early)


def _collected(element: tree.Node, changes: dict[tree.Node, str], collect: str) -> str:
    parts = element.children() if isinstance(element, tree.Pair) else [element]
    return collect.format(*(spliced(each, changes) for each in parts))


def _is_bare_tuple(target: str) -> bool:
    return "," in target and not (target[0] in "([" and target[-1] in ")]")


def _skips(iteration: Iteration, statement: tree.Node) -> bool:
    loop = iteration.node
    jumps = paths.jumps_of(loop) if isinstance(loop, tree.For) else ()
    return any(syntax.contains(statement, each) for each in jumps)


def _preparation(stacker: Stacker) -> list[tree.Node]:
    """The statements that must still run for each sample before the net does."""
    iteration, found = stacker.iteration, []
    needed, later_writes, may_skip = variables_in(*stacker.leaves), list[Variable](), False
    for statement in reversed(iteration.body[: iteration.body.index(stacker.anchor)]):
        if statement in stacker.moved:
            continue
        read, written = variables_in(statement), iteration.written_in([statement])
        may_skip = may_skip or _skips(iteration, statement)
        if may_skip or overlap(written, needed) or overlap([*read, *written], later_writes):
            found.append(statement)
            needed += read
            later_writes += written
    return found[::-1]


def _is_own(iteration: Iteration, variable: Variable) -> bool:
    """Whether each iteration gives the variable a value of its own before it reads it."""
    binding, loop = variable.binding, iteration.node
    if any(each in iteration.targets for each in binding.definitions):
        return True
    if not any(map(iteration.holds, binding.definitions)):
        return False
    return not isinstance(loop, tree.For | tree.While) or not paths.carried_read(loop, binding)


def _check_order(
    plan: Plan,
    iteration: Iteration,
    before: list[tree.Node],
    leaves: list[tree.Node],
    after: list[tree.Node],
) -> None:
    """A batch's samples are all prepared before the first one's result is used."""
    early = [*before, *leaves]
    for first, second in ((before, [*leaves, *after]), (after, early)):
        others = [*variables_in(*second), *iteration.written_in(second)]
        for site, variable in iteration.writes:
            if not any(syntax.contains(each, site) for each in first):
                continue
            is_leaf = first is after and any(syntax.contains(each, site) for each in leaves)
            if not is_leaf and not _is_own(iteration, variable) and overlap([variable], others):
                plan.refuse(site, f"{quoted(site)} links one sample's work to the next one's")


def _check_variables(
    plan: Plan, iteration: Iteration, before: list[tree.Node], leaves: list[tree.Node]
) -> None:
    """The code that prepares the samples moves into a function, and takes its variables along."""
    home = bindings.function_of(iteration.body[0])
    for node in syntax.walk([*before, *leaves]):
        is_super = isinstance(node, tree.Call) and bindings.is_builtin(node.func, "super")
        is_tied = is_super or isinstance(node, tree.Yield | tree.Await | tree.Return)
        plan.require(not is_tied, node, "this cannot move into another function")
    if isinstance(iteration.node, tree.Generator):
        return
    for target in (*iteration.targets, *_assigned_in(before)):
        variable = bindings.variable_of(target)
        is_own = target in iteration.targets or (variable and _is_own(iteration, variable))
        plan.require(is_own, target, f"{quoted(target)} links one sample's work to the next one's")
        for read in paths.references_reached(target):
            is_inside = syntax.contains(iteration.node, read)
            is_shared = not is_inside and bindings.function_of(read) is not home
            plan.require(not is_shared, read, "another function reads this variable of the loop")
            may_skip = any(_skips(iteration, each) for each in before)
            plan.require(is_inside or not may_skip, read, SKIPPED_SAMPLE)


SKIPPED_SAMPLE = "after the loop, this may hold a sample that the net does not get"


def _assigned_in(statements: list[tree.Node]) -> list[tree.Node]:
    """The targets of their own scope: a comprehension's are not."""
    return [
        target
        for statement in syntax.statements(statements)
        for target in syntax.targets(statement)
        if isinstance(target, tree.Name)
    ]


def _prepare(
    iteration: Iteration,
    before: list[tree.Node],
    readers: list[tree.Node],
    samples: Samples,
    names: Names,
) -> tuple[list[str], Samples]:
    """A loop that keeps, for each sample, the variables that later code reads."""
    reads = [each for each in syntax.walk(readers) if isinstance(each, tree.Name)]
    for definition in (*iteration.targets, *_assigned_in(before)):
        later = paths.references_reached(definition)
        reads += [each for each in later if not syntax.contains(iteration.node, each)]
    kept = dict.fromkeys(
        read.id
        for read in reads
        for definition in paths.definitions_reaching(read)
        if definition in iteration.targets or any(syntax.contains(e, definition) for e in before)
        if not bindings.is_target(read) or isinstance(bindings.parent_of(read), tree.AugAssign)
    )
    target, name = ", ".join(kept), names.new("prepared", "ready")
    step = edits.indent_step(before[0].module)
    body = [with_comments(each, {}) for each in before]
    body.append(f"{name}.append({target if len(kept) == 1 else f'({target})'})")
    lines = [f"{name} = []", f"for {samples.target} in {samples.code}:", *indented(body, step)]
    if any(_skips(iteration, each) for each in before):
        lines += [f"if not {name}:", f"{step}return []"]
    return lines, Samples(name, target)


def _reads_sample(
    stacker: Stacker, unstacker: Unstacker, before: list[tree.Node], after: list[tree.Node]
) -> bool:
    """Whether the code after the run, in the loop or behind it, needs the sample's variables."""
    iteration = stacker.iteration
    definitions = [*iteration.targets, *filter(bindings.is_target, syntax.walk(before))]
    replaced = [*unstacker.known, *unstacker.given, *stacker.moved, *stacker.leaves, *before]
    return any(
        not any(syntax.contains(each, read) for each in replaced)
        and (iteration.holds(read) or not syntax.contains(iteration.node, read))
        for definition in definitions
        for read in paths.references_reached(definition)
    )
