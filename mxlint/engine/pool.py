"""Run one function over many items on all cores, and carry on when a worker dies."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mxlint.source.deep import without_collector

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from multiprocessing.process import BaseProcess

Item = TypeVar("Item")
Answer = TypeVar("Answer")

FORKS = sys.platform == "linux"
"""A fork inherits the imports and the trees, which saves each worker about half a second."""
_OBJECTS_PER_COLLECTION = 2_000_000  # Some 200 MB.


class Death(NamedTuple):
    """Takes the place of an item's result when the worker process died on it."""

    cause: str


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return min(os.cpu_count() or 1, 60)  # Windows cannot wait on more processes at once.


def _has_much_garbage() -> bool:
    return gc.get_count()[0] > _OBJECTS_PER_COLLECTION


def run_all(
    work: Callable[[Item], Answer],
    items: Sequence[Item],
    workers: int,
    meanwhile: Callable[[], None] | None = None,
) -> Iterator[tuple[Item, Answer | Death]]:
    """Yield results as they come. With one worker, or no way to start any, work in this process.

    If `meanwhile` is given, a worker is always started, and this process calls `meanwhile` once.
    """
    waiting = list(reversed(items))
    if workers > 1 or meanwhile:
        yield from _run_in_workers(work, waiting, max(workers, 1), meanwhile)
    while waiting:
        item = waiting.pop()
        # Automatic collection is off. The last item's garbage is all in the youngest generation.
        if _has_much_garbage():
            gc.collect(0)
        yield item, work(item)


def _run_in_workers(
    work: Callable[[Item], Answer],
    waiting: list[Item],
    count: int,
    meanwhile: Callable[[], None] | None,
) -> Iterator[tuple[Item, Answer | Death]]:
    """Pop items from `waiting` and run them. If no worker can start, they stay in the list."""
    import multiprocessing
    from multiprocessing.connection import wait

    if multiprocessing.current_process().daemon:
        return
    context: Any = multiprocessing.get_context("fork" if FORKS else "spawn")
    processes: dict[Any, BaseProcess] = {}
    busy: dict[Any, Item] = {}
    retried: set[Item] = set()

    def hand_out(connection: Connection) -> None:
        if waiting:
            busy[connection] = waiting.pop()
            with contextlib.suppress(OSError):  # A dead worker shows when its answer is read.
                connection.send(busy[connection])

    try:
        while True:
            with contextlib.suppress(OSError):  # If no more can start, use the running ones.
                while waiting and len(busy) < count:
                    ours, theirs = context.Pipe()
                    inherited = [*processes, ours] if FORKS else []
                    process = context.Process(target=_serve, args=(work, theirs, inherited))
                    process.start()
                    theirs.close()
                    processes[ours] = process
                    hand_out(ours)
            if not busy:
                return
            if meanwhile:
                meanwhile()
                meanwhile = None
            ready: list[Any] = wait(list(busy))
            for connection in ready:
                item = busy.pop(connection)
                try:
                    result, is_retiring = connection.recv()
                except (EOFError, OSError):
                    result = _death_of(processes[connection])
                    # Retry once: the system may have killed the worker for lack of memory.
                    if item not in retried:
                        retried.add(item)
                        waiting.append(item)
                        continue
                else:
                    if is_retiring:
                        _stop(processes.pop(connection), connection)
                    else:
                        hand_out(connection)
                yield item, result
    finally:
        for connection, process in processes.items():
            _stop(process, connection)


def _stop(process: BaseProcess, connection: Connection) -> None:
    process.kill()
    process.join()
    connection.close()


def _death_of(process: BaseProcess) -> Death:
    process.join()
    code = process.exitcode or 0
    return Death((signal.strsignal(-code) or "") if code < 0 else f"exit status {code}")


def _serve(work: Callable[[Any], Any], connection: Connection, inherited: list[Connection]) -> None:
    # Holding the parent's ends open would keep this worker alive after the parent is killed.
    for end in inherited:
        end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.freeze()
    with contextlib.suppress(EOFError, ConnectionError), without_collector():
        while True:
            answer = work(connection.recv())
            # A worker with much garbage is replaced, which is cheaper than collecting it.
            connection.send((answer, _has_much_garbage()))
