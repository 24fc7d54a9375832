from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.syncs import describe, needless_syncs
from mxlint.rule import Report, rule, why_hot


@rule("MX201", "sync-in-loop", fixable=True)
def check(program: Program) -> Iterator[Report]:
    """Every step waits for the engine, although the value is not needed yet.

    MXNet queues operators and returns at once, so Python can prepare the next batch while the
    last one computes. `asnumpy`, `asscalar`, `item`, `wait_to_read`, `waitall`, a truth test,
    printing an array and `clip_global_norm` all stop Python until the queue is empty, and the
    device then idles until Python has queued more.

    ## Remedy

    Keep totals on the device and read them where they are shown. Leave a wait every few dozen
    steps: a loop that never waits queues batches until memory runs out (MX203).

    ## When not to apply it

    When each result is shown, saved or returned at once, or decides what runs next. Those are
    not reported; nor are reads once per epoch or at an interval, waits in a timed benchmark, data
    transforms, or a metric's one update per step.
    """
    for sync in needless_syncs(program):
        if sync.kind == "step":
            yield Report(
                sync.event,
                f"{describe(sync.event)} makes Python wait for the engine in every round, "
                "so preparing the next one cannot overlap with computing",
                "keep the value on the device and read it where it is used",
                [why_hot(sync.loop)],
                gain=1.15,
            )
