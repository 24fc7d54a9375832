from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.rule import Claim, Veto, Violation, rule
from mxlint.source import tree

from .._shared.periodic_wait import add_periodic_wait
from .detect import never_waiting_loops


@rule("MX203", "never-synced-loop", fixable=True)
def check(program: Program) -> Iterator[Claim]:
    """A loop queues batch after batch and never waits for the net.

    MXNet's queue has no limit. If Python loads a batch faster than the net computes one, the
    waiting batches pile up until the pass ends or memory runs out, and a progress bar shows how
    fast they are queued, not how fast they are done.

    ## Remedy

    Wait every few steps: read the loss where it is logged, or call `waitall()`. The fix adds a
    `waitall()` in every eighth iteration. Printing a label does not help, as it is ready at once.

    ## When not to apply it

    When loading is slower than computing, or a whole pass fits in memory; the wait then costs
    next to nothing. Short loops are not reported, nor are those with any wait for a result, even
    a periodic one, or that hand a result to unknown code.
    """
    for loop, is_bounded in never_waiting_loops(program):
        assert isinstance(loop.node, tree.For | tree.While)
        if not is_bounded:
            yield Violation(
                loop,
                "this loop never waits for the net, so queued batches can pile up in memory",
                "wait every few steps: read the loss, or call `waitall()`",
                fix=add_periodic_wait(program, loop.node),
            )
        elif not loop.activation.is_assumed:
            yield Veto(loop)
