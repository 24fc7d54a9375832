"""Run a net on batches of bounded size, and keep the code for each sample around it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from mxlint.analysis import syntax
from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.loops.iterations import Iteration, Step, overlap
from mxlint.analysis.loops.variation import inputs_of, variables_in
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array, Block
from mxlint.codemods import edits
from mxlint.codemods.definitions import define_helper
from mxlint.codemods.names import Names
from mxlint.codemods.plan import Plan, planner
from mxlint.codemods.splicing import as_statements, indented, spliced
from mxlint.findings import Assumption, Tunable
from mxlint.knowledge import samples
from mxlint.source import tree

from .._shared.early_work import ordering_hazards
from .._shared.row_wise import is_unconditional
from .._shared.stacking import Samples, counted_samples
from . import templates as batch_helpers
from .batch_bodies import SKIPPED_SAMPLE, RunBatch, batch_body
from .batch_functions import add_batch_function
from .batch_runs import plan_run
from .detect import SingleSamples, mixes_samples, optional_batch_sizes
from .hazards import crash_hazards, drawing_loaders, lazy_sources

_VECTORS, _IMAGES, _OTHER_SAMPLES = 256, 32, 64
"""Batch sizes. Larger ones gain little more, and an image's activations take megabytes."""
_OTHER_SIZE = "use batches of {new} in place of {old}"
_FITS_IN_MEMORY = Assumption("{new} samples fit in memory", "guarded")


def batch_size(program: Program, found: SingleSamples) -> int:
    ranks = [arrays.rank_of(program, each) for each in found.inputs]
    family = found.net.family() if isinstance(found.net, Block) else []
    if any("Conv" in e.name or "model_zoo" in e.api for e in family) or any(
        rank and rank > 3 for rank in ranks
    ):
        return _IMAGES
    return _VECTORS if all(rank and rank <= 2 for rank in ranks) else _OTHER_SAMPLES


@planner("run the net on batches")
def run_in_batches(plan: Plan, program: Program, found: SingleSamples) -> None:
    size = batch_size(program, found)
    step, filters = _without_filter(found.steps[0])
    plan.account_for(mixes_samples(program, found))
    plan.guard(found.run.node, "the samples of a batch have one shape, and fit in memory")
    plan.assume_until_run(found.run.node, "the code around the net gives the same for a batch")
    run = plan_run(plan, program, found, may_be_large=size != _VECTORS)
    early = [found.run.node, *filters, *lazy_sources(program, found.loop)]
    early += inputs_of(getattr(found.loop.node, "iter", found.run.node))
    for outer, inner in reversed(list(zip(found.steps, found.steps[1:], strict=False))):
        run, moved = add_batch_function(plan, program, outer, inner, run)
        early += moved
    early += _rewrite_loop(plan, program, step, filters, size, run)
    plan.account_for(optional_batch_sizes(program, found, early))
    plan.account_for(crash_hazards(found.steps, early))
    plan.account_for(drawing_loaders(program, found.loop))
    plan.account_for(ordering_hazards(found.steps[0].iteration, early, step.iteration.body))


def _rewrite_loop(
    plan: Plan, program: Program, step: Step, filters: list[tree.Node], size: int, run: RunBatch
) -> list[tree.Node]:
    """Gives the old code that now runs before the results of a batch are used."""
    iteration, loop = step.iteration, step.iteration.node
    names, indent = Names.in_function(loop), edits.indent_step(loop.module)
    plan.require(not getattr(loop, "orelse", None), loop, "the loop has an `else` block")
    scopes = (
        e for e in bindings.enclosing(loop) if isinstance(e, tree.FunctionDef | tree.ClassDef)
    )
    plan.require(not isinstance(next(scopes, None), tree.ClassDef), loop, "it is in a class's body")
    source = _source_of_samples(plan, program, iteration, filters, names)
    function = names.new("run_batch", "run_samples")
    helper = define_helper(
        plan, loop, "in_batches", batch_helpers.IN_BATCHES, islice="itertools.islice"
    )
    limit = plan.tunable(Tunable("batch size", size, _OTHER_SIZE, _FITS_IN_MEMORY))
    results = f"{helper}({function}, {source.over}, max_samples={limit})"
    early: list[tree.Node] = []

    def loop_lines(collect: str) -> list[str]:
        body = batch_body(plan, step, source.samples, names, run, collect)
        early.extend(body.early)
        return [
            f"def {function}({source.parameter}):",
            *indented([*source.lines, *body.lines, f"return {body.results}"], indent),
            "",
            f"for {body.target} in {results}:",
            *indented(body.uses, indent),
        ]

    if isinstance(loop, tree.Generator):
        _replace_comprehension(plan, iteration, names, loop_lines)
    else:
        plan.require(edits.starts_own_line(loop), loop, "the loop shares its line")
        code = as_statements(loop_lines("{}"), loop)
        _leave_blank_line(plan, loop)
        plan.replace_span(loop, loop.start, edits.line_end(loop), code)
    return early


def _leave_blank_line(plan: Plan, statement: tree.Node) -> None:
    """Above a statement that becomes a definition, if another statement ends on the line before."""
    block, start = syntax.placements(statement)[0][1], edits.line_start(statement)
    position = block.index(statement)
    if position and edits.line_end(block[position - 1]) + 1 == start:
        plan.add(edits.insert(statement.module, start, "\n"))


def _replace_comprehension(
    plan: Plan, iteration: Iteration, names: Names, loop_lines: Callable[[str], list[str]]
) -> None:
    program, loop = iteration.program, iteration.node
    whole, statement = bindings.parent_of(loop), syntax.statement_of(loop)
    if not isinstance(whole, tree.Comprehension) or whole.generators[1:] or whole.kind == "set":
        plan.refuse(loop, "this kind of comprehension cannot become a loop")
    around = Iteration(program, statement, [], [statement])
    plan.require(is_unconditional(around, whole), whole, "it is not always computed")
    is_assigned = isinstance(statement, tree.Assign) and statement.value is whole
    target = statement.targets[0] if is_assigned and isinstance(statement, tree.Assign) else None
    mentioned = {e.id for e in syntax.walk([whole]) if isinstance(e, tree.Name)}
    is_named = isinstance(target, tree.Name) and target.id not in mentioned
    is_named = is_named and whole.kind != "generator"
    result = target.text if target and is_named else names.new("outputs", "results")
    _keep_variables_apart(plan, iteration)
    is_table = whole.kind == "dict"
    collect = f"{result}[{{}}] = {{}}" if is_table else f"{result}.append({{}})"
    lines = [f"{result} = {'{}' if is_table else '[]'}", "", *loop_lines(collect)]
    if whole.kind == "generator" and syntax.last_name(_call_around(whole) or whole) not in (
        samples.TAKE_ALL_ITEMS
    ):
        plan.assume(whole, "all items of this generator are taken, and at once")
    if not is_named:
        is_bare = whole.kind == "generator" and whole.end == getattr(_call_around(whole), "end", 0)
        code = spliced(statement, {whole: f"({result})" if is_bare else result})
        lines.append(edits.dedent(code, len(edits.indent_of(statement))))
    plan.require(edits.has_own_lines(statement), statement, "it shares its line")
    plan.require(not syntax.blocks(statement), statement, "it is the head of a block")
    plan.replace(statement, as_statements(lines, statement))


def _without_filter(step: Step) -> tuple[Step, list[tree.Node]]:
    """The tests that choose among the samples, and the code for those that pass them."""
    iteration, loop = step.iteration, step.iteration.node
    match loop, iteration.body:
        case tree.Generator(ifs=tests), _:
            return step, tests
        case tree.For(), [tree.If(test=test, body=body, orelse=[])] if (
            not syntax.contains(test, step.call) and not iteration.sources(test)[1:]
        ):
            inner = Iteration(iteration.program, loop, iteration.targets, body)
            return Step(inner, step.call), [test]
    return step, []


def _call_around(node: tree.Node) -> tree.Node | None:
    outer = bindings.parent_of(node)
    return bindings.parent_of(outer) if isinstance(outer, tree.Argument) else None


def _keep_variables_apart(plan: Plan, iteration: Iteration) -> None:
    """A comprehension's variables become those of the code around it."""
    statement = syntax.statement_of(iteration.node)
    index = bindings.index_of(statement.module)
    for target in iteration.targets:
        scope = index.scopes[target].runs_in
        other = index.look_up(target.text, scope)
        if other and other.scope is scope:
            is_used = paths.read_after(statement, other) is not None
        else:
            reads = other.references if other else []
            is_used = any(bindings.function_of(each) is scope.node for each in reads)
        plan.require(not is_used, target, f"{quoted(target)} is also another variable's name")


class _Source(NamedTuple):
    over: str
    """What to cut into batches."""
    parameter: str
    """What the function for one batch calls its part of that."""
    lines: list[str]
    samples: Samples


def _source_of_samples(
    plan: Plan, program: Program, iteration: Iteration, filters: list[tree.Node], names: Names
) -> _Source:
    loop, batch = iteration.node, names.new("batch", "chunk", "samples")
    if isinstance(loop, tree.While):
        over, target, _, are_positions = counted_samples(plan, iteration)
        return _Source(over, batch, [], Samples(batch, target, are_positions=are_positions))
    if not isinstance(loop, tree.For | tree.Generator):
        plan.refuse(loop, "this loop does not go over a collection")
    over, target = edits.as_operand(loop.iter), loop.target.text
    collections = variables_in(loop.iter)
    for site, changed in iteration.writes:
        is_item = changed.binding in map(bindings.binding_of, iteration.targets)
        is_changed = not is_item and overlap([changed], collections)
        is_counted = arrays.range_of(program, loop.iter) is not None
        plan.require(is_counted or not is_changed, site, "this changes what the loop goes over")
    if filters:
        _check_filters(plan, iteration, filters)
        tests = [edits.as_operand(e) if isinstance(e, tree.IfExp) else e.text for e in filters]
        parts = f"({target})" if isinstance(loop.target, tree.Collection) else target
        over = f"({parts} for {target} in {over} if {' if '.join(tests)})"
    elif _can_slice(program, loop.iter):
        rows = names.new("rows", "positions")
        line = f"{batch} = {over}[{rows}[0]:{rows}[-1] + 1]"
        return _Source(f"range(len({over}))", rows, [line], Samples(batch, target, is_array=True))
    are_positions = arrays.range_of(program, loop.iter) is not None
    return _Source(over, batch, [], Samples(batch, target, are_positions=are_positions))


def _check_filters(plan: Plan, iteration: Iteration, filters: list[tree.Node]) -> None:
    tested = variables_in(*filters)
    for site, changed in iteration.writes:
        is_item = changed.binding in map(bindings.binding_of, iteration.targets)
        is_tested = not is_item and overlap([changed], tested)
        plan.require(not is_tested, site, "this decides which later samples are taken")
    for target in iteration.targets if isinstance(iteration.node, tree.For) else ():
        for read in paths.references_reached(target):
            plan.require(syntax.contains(iteration.node, read), read, SKIPPED_SAMPLE)


def _can_slice(program: Program, collection: tree.Node) -> bool:
    values = program.values_of(collection)
    is_array = all(isinstance(e, Array) or getattr(e, "library", "") == "numpy" for e in values)
    is_table = arrays.shape_of(program, collection)[1:2] not in ((), (...,))
    is_known = is_table or all(isinstance(each, Array) for each in values)
    return bool(values and is_array and is_known and bindings.variable_of(collection))
