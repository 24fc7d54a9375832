from collections import defaultdict
from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.waiting.syncs import NeedlessSync, describe, needless_syncs
from mxlint.codemods.defer_syncs import defer_syncs, results_needed_elsewhere
from mxlint.rule import Claim, Veto, Violation, rule, why_hot
from mxlint.source import tree


@rule("MX201", "sync-in-loop", fixable=True)
def check(program: Program) -> Iterator[Claim]:
    """Every step waits for the engine, although the value is not needed yet.

    MXNet queues operators and returns at once, so Python can prepare the next batch while the
    last one computes. `asnumpy`, `asscalar`, `item`, `wait_to_read`, `waitall`, a truth test,
    printing an array and `clip_global_norm` all stop Python until the queue is empty, and the
    device then idles until Python has queued more.

    The cost needs a device that could work meanwhile: a GPU, or idle cores. Where the engine and
    Python share a few cores, expect little or nothing; `mxlint verify` tells which case is yours.

    ## Remedy

    Keep totals on the device and read them where they are shown. Leave a wait every few steps: a
    loop that never waits queues batches until memory runs out (MX203).

    The fix collects the arrays in a list. It reads them every eighth round, before any code that
    uses a total, and after the loop. The arithmetic is still yours, so totals keep their type and
    their exact value. A `waitall` in every round becomes periodic, and a `clip_global_norm` whose
    result is unused gets `check_isfinite=False`.

    ## When not to apply it

    When each result is shown, saved or returned at once, or decides what runs next. Those are
    not reported; nor are reads once per epoch or at an interval, waits in a timed benchmark, data
    transforms, or a metric's one update per step.
    """
    for event, obstacle in results_needed_elsewhere(program):
        yield Veto(event, obstacle)
    by_loop: dict[tree.Node, list[NeedlessSync]] = defaultdict(list)
    for sync in needless_syncs(program):
        if sync.kind == "step":
            by_loop[sync.loop.node].append(sync)
    for syncs in by_loop.values():
        loop = syncs[0].loop
        for event, fix in defer_syncs(program, loop, [each.event for each in syncs]).items():
            yield Violation(
                event,
                f"{describe(event)} makes Python wait for the engine in every round, "
                "so preparing the next one cannot overlap with computing",
                "keep the value on the device and read it where it is used",
                [why_hot(loop)],
                fix,
            )
