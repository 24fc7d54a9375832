from collections.abc import Iterator

from mxlint.analysis import api
from mxlint.analysis.datasets import is_only_peeked, work_of, workers_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Const, constant
from mxlint.rule import Report, Verdict, Veto, note, rule


@rule("MX301", "loader-without-workers", fixable=True)
def check(program: Program) -> Iterator[Verdict]:
    """A DataLoader prepares every sample in the training process.

    Without workers, reading, decoding and transforming a batch happen between two steps, on one
    core, while the net waits.

    ## Remedy

    Pass `num_workers`. Batches then arrive in shared memory: move each one with `as_in_context`
    before a hybridized net gets it. Workers start as copies of each other, so give each its own
    random seed if the transform draws from NumPy or MXNet.

    ## When not to apply it

    Data that sits in memory and needs no transform loads more slowly through workers (MX302).
    Workers hold a copy of the data set, so later changes to it never reach them.
    """
    for loader in program.of_kind("loader"):
        if loader.api != api.DATA_LOADER or loader.cls:
            continue
        workers = workers_of(loader)
        if workers is not None and constant(workers) != 0:
            if isinstance(workers, Const) and not loader.origin.frame.activation.is_assumed:
                yield Veto(loader.origin)
            continue
        work = work_of(program, loader)
        is_literal = isinstance(workers, Const) and not workers.is_default
        if (
            work.is_in_memory
            or not (work.evidence or is_literal)
            or is_only_peeked(program, loader)
        ):
            continue
        notes = [note(work.evidence, "this runs for each sample")] if work.evidence else []
        if isinstance(workers, Const) and workers.node:
            notes.append(note(workers.node, "the number of workers is 0"))
        yield Report(
            loader.origin,
            "this loader prepares every sample in the main process, while the net waits",
            "pass `num_workers`, and move each batch to its device with `as_in_context`",
            notes,
            gain=1.5,
        )
