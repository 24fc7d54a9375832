from collections.abc import Iterator

from mxlint.analysis.graphs.frozen import frozen
from mxlint.analysis.program import Program
from mxlint.findings import Severity
from mxlint.rule import Claim, Violation, note, rule


@rule("MX109", "untraceable-forward", severity=Severity.WRONG)
def check(program: Program) -> Iterator[Claim]:
    """A hybridized net's forward does something that tracing freezes or misreads.

    The forward method runs once, to build the graph. Python's random numbers, counters,
    attributes that change later and `autograd.is_training()` keep their first values, and
    `autograd.pause()` is ignored. MXNet 1.x traces with symbols, for which `len(x)` is 1 and
    `x[0]` is the whole array; MXNet 2.0 keeps the first call's sizes and values. Nothing fails:
    the net just computes something else.

    ## Remedy

    Say it with operators: `F.random` for draws, `F.Dropout` for what only training does,
    `F.stop_gradient` for a pause, `slice_axis` for rows and `F.where` for a choice. Pass values
    that change as input arrays.

    ## When not to apply it

    A value that changes rarely, such as once an epoch, may stay if `hybridize()` is called again
    after each change. Such programs are not reported, nor is code under `if F is nd`.
    """
    for found in frozen(program):
        notes = [note(found.call, "the net is hybridized here")]
        if found.evidence:
            notes.append(note(found.evidence, "the graph does not follow this"))
        yield Violation(
            found.call,
            f"{found.hazard.text}, so the hybridized net computes something else",
            "express it with operators, or pass the value in as an array",
            notes,
            node=found.hazard.node,
        )
