from collections.abc import Iterator

from mxlint.analysis.input.datasets import workers_of
from mxlint.analysis.input.rebuilt_loaders import batch_loop_around, epoch_loop_around
from mxlint.analysis.program import Program
from mxlint.analysis.values import constant
from mxlint.rule import Violation, note, rule, why_hot


@rule("MX303", "loader-rebuilt")
def check(program: Program) -> Iterator[Violation]:
    """An iterator is built for each batch, or a pool of workers for each epoch.

    A new iterator copies its data, and a new `DataLoader` waits for the engine and collects
    garbage. With workers it also forks a process for each, and the first batches are not
    prefetched.

    ## Remedy

    Build the loader once, before the loop: it shuffles anew in every pass. To give a Module one
    batch, wrap the arrays in `mx.io.DataBatch`.

    ## When not to apply it

    When each round has other data or settings, such as a new shard, a fold or a growing image
    size. Those are not reported, unless the data is a single batch.
    """
    for feeder in (*program.of_kind("loader"), *program.of_kind("iterator")):
        workers = constant(workers_of(feeder)) if feeder.kind == "loader" else None
        if cause := batch_loop_around(program, feeder):
            yield Violation(
                feeder.origin,
                f"a new `{feeder.name}` is built for each batch",
                "build it once, or pass the arrays on directly, in a `DataBatch` for a Module",
                [why_hot(cause)],
            )
        elif type(workers) is int and workers > 0 and (loop := epoch_loop_around(program, feeder)):
            yield Violation(
                feeder.origin,
                "each epoch starts new workers for the same data",
                "build the loader once, before the loop",
                [note(loop, "it is built in every round of this loop")],
            )
