from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.waiting.round_trips import hot_round_trips
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule, why_hot


@rule("MX205", "numpy-round-trip", default=False, severity=Severity.SMALL)
def check(program: Program) -> Iterator[Violation]:
    """Every step takes an array to NumPy and back.

    `nd.array(f(x.asnumpy()))` waits for the engine, copies the data to the host, and copies the
    result back. On a GPU the device idles through all three.

    ## Remedy

    Do the same with MXNet's operators, so that the data stays where it is. Under
    `autograd.record()`, gradients then flow through that step: add `detach()` if they must not.

    ## When not to apply it

    The rule is opt-in because on a CPU the copies are cheap and NumPy's kernels are often the
    faster ones, so the remedy can lose: measure it with `mxlint compare`. Data transforms, and
    steps that need another library such as OpenCV, are not reported.
    """
    for out, back, cause in hot_round_trips(program):
        yield Violation(
            back,
            "this array goes to NumPy and back in every step, at the cost of a wait and two copies",
            "compute it with MXNet's operators",
            [note(out, "it leaves the engine here"), why_hot(cause)],
        )
