"""Run a net on batches of bounded size, and keep the code for each sample around it."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.flow import arrays, bindings, paths
from mxlint.analysis.flow.order import may_follow
from mxlint.analysis.operators.iterations import Iteration, Step
from mxlint.analysis.operators.single_samples import SingleSamples, mixes_samples
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.analysis.values import Array, Block, Items
from mxlint.codemods import edits
from mxlint.codemods.operators.batch_bodies import RunBatch, batch_body
from mxlint.codemods.operators.batch_functions import add_batch_function
from mxlint.codemods.operators.row_wise import Batched, is_unconditional
from mxlint.codemods.operators.stacking import Samples, Stacker, counted_samples
from mxlint.codemods.operators.unstacking import Unstacker
from mxlint.codemods.operators.writing import Names, as_statements, define, indented, substituted
from mxlint.codemods.plan import Plan, planner
from mxlint.knowledge import training
from mxlint.source import tree

_IN_BATCHES = '''
def {name}(samples, size):
    """Yield lists of at most `size` samples."""
    batch = []
    for sample in samples:
        batch.append(sample)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch
'''
_SET_BATCH_SIZE = '''
def {name}(module, size):
    """Reshape a bound Module's inputs, and any labels in its graph, for `size` samples."""
    if module.data_shapes[0][1][0] != size:
        data = [(each[0], (size,) + tuple(each[1][1:])) for each in module.data_shapes]
        shapes = zip(module.symbol.list_arguments(), module.symbol.infer_shape(**dict(data))[0])
        module.reshape(data, [each for each in shapes if each[0].endswith("label")] or None)
'''
_INPUTS = ("inputs", "batch_inputs", "more_inputs")
_VECTORS, _IMAGES, _OTHER_SAMPLES = 256, 32, 64
"""Batch sizes. Larger ones gain little more, and an image's activations take megabytes."""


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
    plan.assume(
        found.run.node,
        f"the samples have one shape, {size} of them fit in memory, "
        "and the net treats each row of a batch by itself",
    )
    plan.heed(mixes_samples(program, found))
    run = _run_net(plan, program, found)
    for outer, inner in reversed(list(zip(found.steps, found.steps[1:], strict=False))):
        run = add_batch_function(plan, program, outer, inner, run)
    _rewrite_loop(plan, program, found.steps[0], size, run)


def _run_net(plan: Plan, program: Program, found: SingleSamples) -> RunBatch:
    iteration, call = found.steps[-1]
    plan.require(iteration.is_fixed(call.func), call.func, "the net differs between samples")
    if found.net.kind == "module":
        return _run_module(plan, program, found)
    plan.require(isinstance(found.net, Block), call, "an executor is bound to one batch size")
    for each in call.args:
        plan.require(not each.star, each, "its arguments cannot be told apart")
        is_array = any(isinstance(e, Array) for e in program.values_of(each.value))
        is_shared = iteration.is_fixed(each.value)
        plan.require(is_array != is_shared, each, "this argument cannot be given for each sample")

    def run(stacker: Stacker, unstacker: Unstacker) -> bool:
        given = [each.value for each in call.args if not iteration.is_fixed(each.value)]
        joined = {each: stacker.named(stacker.joined(each).code, *_INPUTS) for each in given}
        code = substituted(call, joined)
        unstacker.known[call] = Batched(code, is_several=isinstance(found.run.result, Items))
        return False

    return run


def _run_module(plan: Plan, program: Program, found: SingleSamples) -> RunBatch:
    iteration, call = found.steps[-1]
    how = found.run.name
    if how not in ("forward", "predict") or not isinstance(call.func, tree.Attribute):
        plan.refuse(call, "only `forward` and `predict` can be given a batch")
    module, resize = call.func.value.text, None
    others = (e for e in program.done_to(found.net) if e.kind == "run" and e.node is not call)
    if _may_have_labels(program):
        for other in others:
            plan.require(not may_follow(other, [found.run]), other.node, _NEEDS_OLD_SIZE)
        resize = define(plan, call, "set_batch_size", _SET_BATCH_SIZE)
    reads = [each for each in program.done_to(found.net) if each.frame.is_inside(found.loop)]
    reads = [each for each in reads if each.node is not call]
    for read in reads:
        plan.require(read.name == "get_outputs", read.node, _NEEDS_OLD_SIZE)
        is_here = iteration.holds(read.node) and read.node.start > call.end
        plan.require(is_here, read.node, "the outputs are read elsewhere")
    is_statement = isinstance(bindings.parent_of(call), tree.Expr)
    plan.require(is_statement == (how == "forward"), call, "its result has an unusual use")

    def run(stacker: Stacker, unstacker: Unstacker) -> bool:
        size, given = f"len({stacker.samples.code})", call.args[0].value
        code = substituted(call, {given: stacker.named(stacker.held(given, size), *_INPUTS)})
        stacker.lines += [f"{resize}({module}, {size})"] if resize else []
        if how == "predict":
            is_several = bool(program.find("call", "mxnet.sym.Group"))
            unstacker.known[call] = Batched(code, is_several=is_several)
            return False
        stacker.lines.append(edits.dedent(code, len(edits.indent_of(stacker.anchor))))
        unstacker.known[call] = Batched(code)
        unstacker.known |= {each.node: Batched(each.node.text, is_several=True) for each in reads}
        return True

    return run


_NEEDS_OLD_SIZE = "this needs the Module's present batch size"


def _may_have_labels(program: Program) -> bool:
    """A Module adapts to a new batch size by itself, unless its graph has an input for labels."""
    heads = (f"mxnet.sym.{name}" for name in training.LABELLED_OUTPUTS)
    return bool(program.find("call", *training.GRAPH_LOADS, *heads))


def _rewrite_loop(plan: Plan, program: Program, step: Step, size: int, run: RunBatch) -> None:
    step, filters = _without_filter(step)
    iteration, loop = step.iteration, step.iteration.node
    names, indent = Names(loop), edits.indent_step(loop.module)
    plan.require(not getattr(loop, "orelse", None), loop, "the loop has an `else` block")
    head, samples = _batch_loop(plan, program, iteration, filters, size, names)
    if not isinstance(loop, tree.Generator):
        plan.require(edits.starts_own_line(loop), loop, "the loop shares its line")
        lines = [
            head[0],
            *indented([*head[1:], *batch_body(plan, step, samples, names, run)], indent),
        ]
        plan.replace_span(loop, loop.start, edits.line_end(loop), as_statements(lines, loop))
        return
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
    body = batch_body(plan, step, samples, names, run, collect)
    lines = [
        f"{result} = {'{}' if is_table else '[]'}",
        head[0],
        *indented(head[1:] + body, indent),
    ]
    if not is_named:
        is_bare = whole.kind == "generator" and whole.end == getattr(_call_around(whole), "end", 0)
        code = substituted(statement, {whole: f"({result})" if is_bare else result})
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


def _batch_loop(
    plan: Plan,
    program: Program,
    iteration: Iteration,
    filters: list[tree.Node],
    size: int,
    names: Names,
) -> tuple[list[str], Samples]:
    """The first lines of the loop over batches."""
    loop, batch = iteration.node, names.new("batch", "chunk", "samples")
    if isinstance(loop, tree.While):
        over, target, _, are_positions = counted_samples(plan, iteration)
    elif isinstance(loop, tree.For | tree.Generator):
        over, target = edits.as_operand(loop.iter), loop.target.text
        tests = [
            f" if {edits.as_operand(each) if isinstance(each, tree.IfExp) else each.text}"
            for each in filters
        ]
        are_positions = arrays.range_of(program, loop.iter) is not None
        if tests:
            parts = f"({target})" if isinstance(loop.target, tree.Collection) else target
            over = f"({parts} for {target} in {over}{''.join(tests)})"
        elif _can_slice(program, loop.iter):
            start = names.new("start", "first", "offset")
            lines = [f"for {start} in range(0, len({over}), {size}):"]
            lines.append(f"{batch} = {over}[{start}:{_end(program, loop.iter, start, size)}]")
            return lines, Samples(batch, target, is_array=True)
    else:
        plan.refuse(loop, "this loop does not go over a collection")
    helper = define(plan, loop, "in_batches", _IN_BATCHES)
    lines = [f"for {batch} in {helper}({over}, {size}):"]
    return lines, Samples(batch, target, are_positions=are_positions)


def _can_slice(program: Program, collection: tree.Node) -> bool:
    values = program.values_of(collection)
    is_array = all(isinstance(e, Array) or getattr(e, "library", "") == "numpy" for e in values)
    is_table = arrays.shape_of(program, collection)[1:2] not in ((), (...,))
    is_known = is_table or all(isinstance(each, Array) for each in values)
    return bool(values and is_array and is_known and bindings.variable_of(collection))


def _end(program: Program, collection: tree.Node, start: str, size: int) -> str:
    """Old versions of `mx.nd` refuse a slice that ends past the last row."""
    is_mxnet = any(isinstance(each, Array) for each in program.values_of(collection))
    end = f"{start} + {size}"
    return f"min({end}, len({collection.text}))" if is_mxnet else end
