from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.program import Program
from mxlint.analysis.training import recorded_inference, takes_gradients
from mxlint.findings import Severity
from mxlint.rule import Claim, Veto, Violation, note, rule, why_hot


@rule("MX404", "record-without-backward", severity=Severity.SMALL)
def check(program: Program) -> Iterator[Claim]:
    """A net runs under `autograd.record()`, and nothing ever goes backward.

    Recording builds a graph at every call and keeps each layer's output alive for a backward
    pass that never comes. It also turns training mode on: Dropout drops, and BatchNorm uses the
    batch's own statistics and overwrites the stored ones. A hybridized net loses less time, since
    its whole graph is recorded as one operator.

    ## Remedy

    Remove the `with` block. The outputs of a net with Dropout or BatchNorm then change, to those
    that inference is meant to give.

    ## When not to apply it

    If training mode is wanted, to sample with Dropout or to refresh BatchNorm's statistics, use
    `autograd.train_mode()`, which records nothing. A program with a backward pass or a `grad`
    call anywhere is not reported.
    """
    recordings = program.find("call", knowledge.RECORD)
    if recordings and takes_gradients(program):
        yield from map(Veto, recordings)
        return
    for call in recordings:
        run = recorded_inference(program, call)
        is_peek = any(each.always_leaves for each in call.frame.loops)
        if run and not is_peek and (cause := program.hot(run)):
            yield Violation(
                call,
                "every run is recorded for a backward pass that never comes, "
                "which costs time and memory",
                "remove the `with` block; use `autograd.train_mode()` if Dropout should stay on",
                [note(run, "the net runs here"), why_hot(cause)],
            )
