from collections.abc import Iterator

from mxlint.analysis.input.slow_iterators import decoding_step, training_fed_by
from mxlint.analysis.program import Program
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule


@rule("MX305", "unprefetched-iterator", default=False, severity=Severity.SMALL)
def check(program: Program) -> Iterator[Violation]:
    """Training takes its batches straight from an iterator that decodes them in Python.

    `mx.image.ImageIter`, and a `DataIter` of your own, read and decode a batch only when it is
    asked for, on the thread that also has to keep the device busy.

    The rule is opt-in because prefetching measured as no gain on two cores that also run the net.
    Select it for a machine with a GPU or with idle cores.

    ## Remedy

    For images in a record file, use `mx.io.ImageRecordIter`, which decodes in several C++ threads.
    Otherwise move the work into a `Dataset` behind a `DataLoader` with workers, or wrap the
    iterator in `mx.io.PrefetchingIter`, which prepares the next batch in a thread.

    ## When not to apply it

    When a step takes much longer than loading its batch, or every core is busy with the net.
    `PrefetchingIter` needs an iterator that makes new arrays for each batch.
    """
    for iterator in program.of_kind("iterator"):
        if work := decoding_step(program, iterator):
            for training in training_fed_by(program, iterator):
                yield Violation(
                    training,
                    f"training waits while `{iterator.name}` reads and decodes each batch",
                    "use `mx.io.ImageRecordIter` or a `DataLoader` with workers, "
                    "or wrap it in `mx.io.PrefetchingIter`",
                    [note(work, "this works on each sample in the training thread")],
                )
