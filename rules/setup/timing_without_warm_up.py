from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.waiting.timings import cold_starts
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule


@rule("MX602", "timing-without-warm-up", severity=Severity.SMALL)
def check(program: Program) -> Iterator[Violation]:
    """A benchmark times the first call after `hybridize`, `cast` or `bind`.

    The first call builds the graph, plans its memory and chooses kernels; on a GPU, cuDNN also
    tries every convolution algorithm. A timing that includes it overstates what later calls cost,
    and can make the faster of two variants look like the slower.

    ## Remedy

    Run the net a few times on input of the same shape, wait with `mx.nd.waitall()`, and only then
    start the clock.

    ## When not to apply it

    When start-up time is the question, as for a function that serves one request and exits. Not
    reported: passes over real data, epoch timers, a first call that is timed apart from the rest,
    a server's latency metric, and loops of a thousand iterations or more.
    """
    for timing, run, setup in cold_starts(program):
        yield Violation(
            timing.start,
            f"this timing includes the first call after `{setup.name}()`, which also builds the "
            "graph, so it overstates what a call costs",
            "run the net a few times and wait for the results before starting the clock",
            [note(setup, "the net is set up here"), note(run, "its first call is timed")],
        )
