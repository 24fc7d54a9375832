from __future__ import annotations

from mxlint.analysis.events import Loop
from mxlint.analysis.interpreter.iteration import underlying
from mxlint.analysis.loaders.datasets import passes_over
from mxlint.analysis.loops.heat import is_net_run
from mxlint.analysis.loops.variation import depends_on_iteration
from mxlint.analysis.nets.losses import is_loss
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Object
from mxlint.source import tree


def epoch_loop_around(program: Program, loader: Object) -> Loop | None:
    """The loop that builds this loader anew in each iteration, although nothing about it changes.

    Loops that build a net or go over a collection do not count: they compare models or settings,
    which takes far longer than starting workers.
    """
    for loop in program.heat.loops_repeating(loader.origin.frame)[:1]:
        is_repeated = program.heat.kind(loop) in ("epoch", "short", "other") and loop.count != 1
        is_used = any(loop in batch_loop.loops for batch_loop in passes_over(program, loader))
        if is_repeated and is_used and not depends_on_iteration(program, loader.origin, loop):
            return loop if _only_counts(loop) and not _runs_new_net(program, loop) else None
    return None


def _only_counts(loop: Loop) -> bool:
    makers = (each.origin.short_name for each in underlying(loop.iterable) if each.origin)
    counts = any(each.endswith(("range", "count")) for each in makers)
    return counts or isinstance(loop.node, tree.While)


def _runs_new_net(program: Program, loop: Loop) -> bool:
    runs = filter(is_net_run, program.inside(loop))
    nets = (each for run in runs for each in run.receiver.each(Block) if not is_loss(program, each))
    return any(each.origin.frame.is_inside(loop) for each in nets)
