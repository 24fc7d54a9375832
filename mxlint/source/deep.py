"""Run code on a large stack: the tree of a long sum or `elif` chain overflows the default one."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

STACK_BYTES = 256 * 1024 * 1024
RECURSION_LIMIT = 100_000

_lock = threading.Lock()
_saved_limits: list[int] = []


class _DeepThread(threading.Thread):
    """Raises the recursion limit, which all threads share. The last one to end restores it."""

    def run(self) -> None:
        with _lock:
            _saved_limits.append(sys.getrecursionlimit())
            sys.setrecursionlimit(max(RECURSION_LIMIT, _saved_limits[-1]))
        try:
            super().run()
        finally:
            with _lock:
                sys.setrecursionlimit(_saved_limits.pop())


def run_deep(function: Callable[[], T]) -> T:
    """Call `function` on a big stack with a high recursion limit. Nested calls cost nothing."""
    if isinstance(threading.current_thread(), _DeepThread):
        return function()
    results: list[T] = []
    errors: list[BaseException] = []

    def call() -> None:
        try:
            results.append(function())
        except BaseException as error:
            errors.append(error)

    # A daemon, so that Ctrl-C in the waiting thread ends the process.
    thread = _DeepThread(target=call, daemon=True)
    with _lock:
        usual_size = threading.stack_size(STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(usual_size)
    thread.join()
    if errors:
        raise errors.pop()
    return results.pop()


@contextmanager
def without_collector() -> Iterator[None]:
    """Pause garbage collection, which takes a quarter of the parsing time and frees nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
