from collections.abc import Iterator

from mxlint.analysis.graphs.nets import hot_losses, hot_nets, may_be_hybridized
from mxlint.analysis.program import Program
from mxlint.codemods.graphs.hybridize import plan_hybridize_loss
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule, why_hot


@rule("MX112", "unhybridized-loss", default=False, fixable=True, severity=Severity.SMALL)
def check(program: Program) -> Iterator[Violation]:
    """A hybridized net's loss still runs operator by operator.

    A loss is a block of several operators, and hybridizing the net does not reach it. Beside a
    small net, those calls are a noticeable part of the step.

    ## Remedy

    Call `hybridize()` on the loss too.

    ## When not to apply it

    Beside a large net it gains nothing, so the rule is opt-in. `mxlint verify` tries it by itself
    once another fix has gained. The limits of MX101 apply as well.
    """
    loops = {net.cause for net in hot_nets(program) if may_be_hybridized(program, net.block)}
    for loss in hot_losses(program):
        is_plain = loss.block.is_hybrid and not may_be_hybridized(program, loss.block)
        if is_plain and loss.cause in loops:
            yield Violation(
                loss.binding or loss.block.origin,
                "this loss is never hybridized, although its net is",
                "call `hybridize()` on it once",
                [note(loss.run, "it is called here"), why_hot(loss.cause)],
                plan_hybridize_loss(program, loss),
            )
