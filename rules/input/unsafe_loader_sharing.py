from __future__ import annotations

from collections.abc import Iterator

from mxlint.analysis.loaders.datasets import has_workers, stock_loaders
from mxlint.analysis.program import Program
from mxlint.findings import Severity
from mxlint.rule import Violation, note, rule

from ._shared.sharing import gpu_use, is_usual, shared_file, uses_threads

_FILE_IN_THREADS = (
    "this loader's threads read one open file at once, so samples get mixed up",
    "drop `thread_pool=True` for a record file; otherwise open the file in `__getitem__`",
)
_FILE_IN_PROCESSES = (
    "this loader's workers share one position in an open file, so samples get mixed up",
    "open the file in `__getitem__`, or once in each worker",
)
_GPU_IN_WORKERS = (
    "this loader's forked workers use the GPU, which crashes or hangs them",
    "keep the data set on the CPU, and move each batch with `as_in_context` in the loop",
)


@rule("MX308", "unsafe-loader-sharing", severity=Severity.WRONG)
def check(program: Program) -> Iterator[Violation]:
    """A loader's workers share an open file, or use the GPU after a fork.

    Reading a sample is a seek and a read. When two workers share the file, one can seek between the
    other's two calls, which then gets the wrong sample or a broken one. A RecordIO file is reopened
    in each forked worker, but not in each thread of `thread_pool=True`. Any other open file is
    shared by both kinds.

    CUDA cannot be used in a process that was forked after it started, so a data set that holds or
    makes arrays on the GPU fails in the workers.

    ## Remedy

    Use worker processes for record files. Open other files in `__getitem__`, or once in each
    worker. Keep samples on the CPU, and move whole batches in the training loop.

    ## When not to apply it

    When the program sets the `spawn` start method, and the data set reopens its files as it is
    unpickled. Threads that read under a lock are not reported.
    """
    for loader in stock_loaders(program):
        threads = uses_threads(loader)
        if threads is None or not has_workers(loader):
            continue
        if not threads and (on_gpu := gpu_use(program, loader)):
            if is_usual(program, loader, on_gpu):
                notes = [note(on_gpu, "this array is on the GPU")]
                yield Violation(loader.origin, *_GPU_IN_WORKERS, notes)
        elif has_workers(loader, 2) and (opening := shared_file(program, loader, threads=threads)):
            message, remedy = _FILE_IN_THREADS if threads else _FILE_IN_PROCESSES
            notes = [note(opening, "the file is opened once, here")]
            yield Violation(loader.origin, message, remedy, notes)
