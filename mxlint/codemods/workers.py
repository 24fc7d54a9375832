"""Change how many workers a loader has."""

from __future__ import annotations

import re

from mxlint import knowledge
from mxlint.analysis import lookups, syntax
from mxlint.analysis.input.datasets import passes_over, workers_of
from mxlint.analysis.input.forking import draws_of, fork_hazard, later_changes
from mxlint.analysis.input.rebuilt_loaders import epoch_loop_around
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Const, Function, Object, constant
from mxlint.codemods import edits
from mxlint.codemods.batch_moves import move_batches
from mxlint.codemods.plan import NoFixError
from mxlint.codemods.worker_seeds import seed_each_worker
from mxlint.findings import Edit, Fix, Note
from mxlint.source import tree

_WORKERS = 4
_PLAIN_SAMPLERS = ("gluon.data.RandomSampler", "gluon.data.SequentialSampler")
_SHOWS = knowledge.words("print format str repr add_argument set_defaults") | knowledge.LOG_METHODS


def add_workers(program: Program, loader: Object, starved: list[Object]) -> Fix | Note:
    """`starved` lists all loaders that need workers: those that share a 0 are fixed together."""
    try:
        count, served = _set_workers(program, loader, _WORKERS, starved)
        parts = [_prepare(program, each) for each in served]
    except NoFixError as error:
        return error.note
    changes = [*count, *(edit for part in parts for edit in part.edits)]
    assumptions = [text for part in parts for text in part.assumptions]
    return Fix(
        f"Load with {_WORKERS} workers",
        tuple(dict.fromkeys(changes)),
        tuple(dict.fromkeys(assumptions)),
        any(part.changes_draws for part in parts),
    )


def remove_workers(program: Program, loader: Object, needless: list[Object]) -> Fix | Note:
    try:
        changes, served = _set_workers(program, loader, 0, needless)
    except NoFixError as error:
        return error.note
    for each in served:
        if prefetch := syntax.argument(each.origin.node, 10, "prefetch"):
            return NoFixError(prefetch, "`prefetch` asks for the workers").note
        if change := next(later_changes(program, each), None):
            return NoFixError(change.node, "the workers miss this change, which would show").note
    # The C++ loader that 2.0 uses for workers turns int64 into float32.
    assumptions = ["integer labels may arrive as integers"] if program.version >= (2, 0) else []
    if any(_shows_reading_ahead(program, each) for each in served):
        assumptions.append("it does not matter how far the sampler runs ahead of the loop")
    return Fix("Load in the main process", tuple(changes), tuple(assumptions))


def _shows_reading_ahead(program: Program, loader: Object) -> bool:
    """Workers ask for batches early, which a sampler's own draws or a rolled-over rest reveal."""
    given = loader.origin.args
    for sampler in filter(None, (given.get(3, "sampler"), given.get(5, "batch_sampler"))):
        name = sampler.origin.name if sampler.origin else ""
        if constant(sampler) is not None and not name.endswith(_PLAIN_SAMPLERS):
            return True
    if constant(given.get(4, "last_batch")) != "rollover":
        return False
    loops = passes_over(program, loader)
    return not loops or any(re.search(r"\b(break|return)\b", each.node.text) for each in loops)


def _set_workers(
    program: Program, loader: Object, count: int, alike: list[Object]
) -> tuple[list[Edit], list[Object]]:
    """The edit for a number that is given, at its source if possible, and the loaders it serves."""
    workers = workers_of(loader)
    if workers is None:
        return [], [loader]
    assert isinstance(workers, Const)
    argument = syntax.argument(loader.origin.node, 7, "num_workers")
    source = workers.node
    if isinstance(source, tree.Constant) and source.value == workers.value:
        served = _loaders_by_source(program)[source]
        if all(each in alike for each in served) and not _has_other_uses(program, source, served):
            return [edits.replace(source, str(count))], served
    function = loader.origin.frame.activation.function
    parameters = [each.name for each in function.node.params] if function else []
    if workers.is_default or argument is None or argument.value.text in parameters:
        raise NoFixError(source or loader.origin.node, "other code uses this number of workers too")
    return [edits.replace(argument.value, str(count))], [loader]


@once_per_program
def _loaders_by_source(program: Program) -> dict[tree.Node | None, list[Object]]:
    return grouped((_source_of(each), each) for each in program.of_kind("loader"))


def _source_of(loader: Object) -> tree.Node | None:
    workers = workers_of(loader)
    return workers.node if isinstance(workers, Const) else None


def _has_other_uses(program: Program, source: tree.Node, served: list[Object]) -> bool:
    builds = [each.origin for each in served]
    if any(syntax.contains(each.node, source) for each in builds):
        return False
    uses = [
        event.node
        for event in (*program.find("call"), *program.find("method"))
        if any(each.node is source for v in event.args.all() for each in v.each(Const))
        if event not in builds and event.short_name not in _SHOWS
    ]
    written = (syntax.argument(each.node, 7, "num_workers") for each in builds)
    names = {each.value.text.rpartition(".")[2] for each in written if each}
    names |= {each.text.rpartition(".")[2] for each in syntax.targets(syntax.statement_of(source))}
    homes = dict.fromkeys([source.module, *(each.node.module for each in builds)])
    for module in dict.fromkeys([*homes, program.entry]):
        uses += [node for node in syntax.walk(module.body) if _computes_with(node, names)]
    # The loader's own file is a program too, and its fix would change the number at its source.
    if uses and all(each.module not in homes for each in uses):
        raise NoFixError(uses[0], "other code uses this number of workers too")
    return bool(uses)


def _computes_with(node: tree.Node, names: set[str]) -> bool:
    if isinstance(node, tree.If | tree.IfExp | tree.While | tree.Assert):
        operands = [node.test]
    elif isinstance(node, tree.Assign):
        is_handed_on = all(each.text.rpartition(".")[2] in names for each in node.targets)
        operands = [] if is_handed_on else [node.value]
    elif isinstance(node, tree.AugAssign | tree.Return):
        operands = list(node.children())
    elif isinstance(node, tree.BinOp) and isinstance(node.left, tree.Constant) and node.op == "%":
        return False
    elif isinstance(node, tree.BinOp | tree.Compare | tree.BoolOp | tree.UnaryOp | tree.Subscript):
        operands = list(node.children())
    else:
        return False
    named = (each for each in operands if isinstance(each, tree.Name | tree.Attribute))
    return any(each.text.rpartition(".")[2] in names for each in named)


def _prepare(program: Program, loader: Object) -> Fix:
    """All that one loader needs beside a changed number."""
    call = loader.origin.node
    if not isinstance(call, tree.Call):
        raise NoFixError(call, "the loader is not built by a plain call")
    if hazard := fork_hazard(program, loader):
        raise NoFixError(*hazard)
    if loop := program.hot(loader.origin) or epoch_loop_around(program, loader):
        raise NoFixError(loop.node, "each round would start new workers; build the loader once")
    draws = draws_of(program, loader)
    moves = move_batches(program, loader)
    changes = [*(seed_each_worker(call) if draws == "repeated" else []), *moves]
    if arguments := _new_arguments(program, loader, stays_on_cpu=bool(moves)):
        changes.append(edits.add_arguments(call, arguments))
    assumptions = ["the data set does not change once the loader is built"]
    if not lookups.matches(program.entry, r"__name__ *== *.__main__") or "lambda" in call.text:
        assumptions.append("workers are forked, as on Linux up to Python 3.13")
    if loader.escape or not passes_over(program, loader):
        assumptions.append("code that gives these batches to a net moves them to its device first")
    if draws != "none":
        assumptions.append("the random augmentation need not repeat from run to run")
    return Fix("", tuple(changes), tuple(assumptions), draws != "none")


def _new_arguments(program: Program, loader: Object, stays_on_cpu: bool) -> list[str]:
    given = loader.origin.args
    arguments = [f"num_workers={_WORKERS}"] if workers_of(loader) is None else []
    can_pin = program.version >= (1, 3) and given.get(8, "pin_memory") is None
    # Pinning rebuilds a batch as a plain list, which a function's own kind of batch may not be.
    batchify = given.get(6, "batchify_fn")
    can_pin = can_pin and not (batchify and batchify.each(Function))
    if can_pin and program.uses_gpu and not stays_on_cpu:
        arguments.append("pin_memory=True")
    # 2.0 would first try its C++ loader, which turns int64 labels into float32.
    if program.version >= (2, 0) and constant(given.get(None, "try_nopython")) is ...:
        arguments += [] if given.is_open else ["try_nopython=False"]
    return arguments
