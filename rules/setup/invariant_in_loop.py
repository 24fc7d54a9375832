from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.setup.invariants import invariants
from mxlint.analysis.values import Block
from mxlint.codemods.hoisting import hoist, names_for
from mxlint.rule import Violation, rule, why_hot


@rule("MX504", "invariant-in-loop", fixable=True)
def check(program: Program) -> Iterator[Violation]:
    """A constant array or a loss block is made again in every step.

    Each time costs a trip through Python, an allocation and, for `array`, a copy from the host
    that waits until it is done. That is small beside a large net's step, and noticeable beside a
    small one's.

    ## Remedy

    Make it once, before the loop. The fix moves it there when the loop is in the same function.

    ## When not to apply it

    When the array is written to, kept, or handed to code that may do either; those are not
    reported. A large constant that is made once also holds its memory between steps.
    """
    found = invariants(program)
    names = names_for(found)
    for made in found:
        what = "loss block" if isinstance(made.event.result, Block) else "constant array"
        yield Violation(
            made.event,
            f"this {what} is made again in every step, although it never changes",
            "make it once, before the loop",
            [why_hot(made.cause)],
            hoist(made, names),
        )
