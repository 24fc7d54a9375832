"""Loaders and iterators that are built again and again."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Frame, Loop
from mxlint.analysis.flow import paths
from mxlint.analysis.flow.bindings import is_builtin, variable_of
from mxlint.analysis.flow.variation import depends_on_iteration
from mxlint.analysis.graphs.nets import is_loss
from mxlint.analysis.heat import is_net_run
from mxlint.analysis.input.datasets import passes_over
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object, objects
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
    match size.value:
        case tree.Constant(value=1):
            return True
        case tree.Subscript(value=tree.Attribute(attr="shape"), index=tree.Constant(value=0)):
            return True
    return isinstance(size.value, tree.Call) and is_builtin(size.value.func, "len")


def _holds_one_batch(program: Program, feeder: Object, loop: Loop) -> bool:
    """Whether the iteration's data is cut, or fetched, by the very size of a batch."""
    size = _batch_size(feeder)
    data = syntax.argument(feeder.origin.node, 0, "data", "dataset")
    if size is None or data is None or loop.activation is not feeder.origin.frame.activation:
        return False
    wanted = variable_of(size.value)
    if wanted is None or not depends_on_iteration(program, feeder.origin, loop):
        return False
    names = (each for each in syntax.walk([data]) if isinstance(each, tree.Name))
    definitions = (each for name in names for each in paths.definitions_reaching(name))
    statements = (syntax.statement_of(e) for e in definitions if syntax.contains(loop.node, e))
    makers = [each.value for each in statements if isinstance(each, tree.Assign)]
    sizes = [
        each.value
        for maker in makers
        if isinstance(maker, tree.Call)
        and not any(objects(value, "dataset") for value in program.values_of(maker))
        for each in maker.args
        if not each.keyword
    ]
    cuts = (each for each in syntax.walk([data, *makers]) if isinstance(each, tree.Slice))
    sizes += [each.upper.right for each in cuts if isinstance(each.upper, tree.BinOp)]
    return wanted in map(variable_of, sizes)


def epoch_loop_around(program: Program, loader: Object) -> Loop | None:
    """The loop that builds this loader anew in each iteration, although nothing about it changes.

    A loop that builds a net, or goes over a collection, compares models or settings. Each of its
    iterations takes far longer than starting workers.
    """
    for loop in program.heat.each_round(loader.origin.frame)[:1]:
        is_repeated = program.heat.kind(loop) in ("epoch", "short", "other") and loop.count != 1
        is_used = any(loop in each.loops for each in passes_over(program, loader))
        if is_repeated and is_used and not depends_on_iteration(program, loader.origin, loop):
            return loop if _only_counts(loop) and not _runs_new_net(program, loop) else None
    return None


def _only_counts(loop: Loop) -> bool:
    makers = (each.origin.short_name for each in underlying(loop.iterable) if each.origin)
    counts = any(each.endswith(("range", "count")) for each in makers)
    return counts or isinstance(loop.node, tree.While)


def _runs_new_net(program: Program, loop: Loop) -> bool:
    runs = filter(is_net_run, program.inside(loop))
    nets = (each for run in runs for each in run.receiver.each(Block) if not is_loss(each))
    return any(each.origin.frame.is_inside(loop) for each in nets)
