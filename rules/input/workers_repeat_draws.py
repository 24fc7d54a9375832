from collections.abc import Iterator

from mxlint.analysis.input.datasets import stock_loaders
from mxlint.analysis.input.sharing import repeated_draw
from mxlint.analysis.program import Program
from mxlint.analysis.syntax import quoted
from mxlint.codemods.input.worker_seeds import reseed_workers
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule


@rule("MX307", "workers-repeat-draws", fixable=True, severity=Severity.WRONG)
def check(program: Program) -> Iterator[Violation]:
    """A loader's workers all draw the same random numbers.

    Workers are forked from the training process, and Gluon does not seed them. Each starts with the
    same state of NumPy's and MXNet's generators, so the crops, noise or negative samples of one
    worker's batch come again in the next worker's. Training goes on without an error, on less
    varied data than was meant.

    ## Remedy

    Seed each worker when it fetches its first sample. The fix wraps the data set in a small class
    that does so. It is unsafe, because the draws change and no longer repeat from run to run.
    Python's own `random` module needs nothing: each worker reseeds it.

    ## When not to apply it

    When workers are spawned and not forked, as on Windows and macOS, and the script sets no seed on
    import. Not reported: one worker, threads, code that seeds for each sample, and the draws inside
    a library's transforms and image operators.
    """
    for loader in stock_loaders(program):
        if draw := repeated_draw(program, loader):
            yield Violation(
                loader.origin,
                "all workers of this loader start from one random state, and repeat each other's "
                "draws",
                "seed NumPy and MXNet in each worker, or draw from Python's `random`",
                [note(draw, f"{quoted(draw.node)} draws for each sample")],
                reseed_workers(program, loader, draw),
            )
