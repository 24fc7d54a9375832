from collections.abc import Iterator

from mxlint.analysis.program import Program
from mxlint.analysis.waiting.timings import unawaited_timings
from mxlint.codemods.waiting.timed_waits import wait_for_timed_work
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule


@rule("MX601", "timing-without-wait", fixable=True, severity=Severity.WRONG)
def check(program: Program) -> Iterator[Violation]:
    """A clock is read while the timed work is only queued.

    MXNet's operators return before they have run. A stopwatch that stops without waiting measures
    how long Python took to queue the work, and the real cost shows up in whatever waits next. The
    figure is too small, and points at the wrong part of the program.

    A read waits only for its own array. After `backward()` and `step()`, reading the loss waits for
    neither of them.

    ## Remedy

    Call `mx.nd.waitall()` before stopping the clock, and before starting it if earlier work may
    still be queued. The fix does both. It makes the figure true, not the program faster, and is
    unsafe because the program then prints another time.

    ## When not to apply it

    When the time spent in Python is what you want to know. In a training loop a wait in every step
    costs some speed: time a few dozen steps at once instead. Spans that wait for their work, or
    call code that might, are not reported.
    """
    for timing, work in unawaited_timings(program):
        yield Violation(
            timing.stop,
            "this clock is read before the timed work has run, so the time is too small",
            "call `mx.nd.waitall()` before reading the clock",
            [note(timing.start, "the timing starts here"), note(work, "this only queues work")],
            wait_for_timed_work(program, timing),
        )
