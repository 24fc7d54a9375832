"""Ctrl-C, SIGTERM and hang-up: they end a run, and never its clean-up."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_UNWINDING_SECONDS = 2.0


def interrupt_on_signals() -> None:
    """Make these signals raise KeyboardInterrupt, except ignored ones, as SIGHUP under `nohup`."""
    last_raised = -_UNWINDING_SECONDS

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal last_raised
        # A second exception could strike between two steps of the clean-up.
        if time.monotonic() - last_raised > _UNWINDING_SECONDS:
            last_raised = time.monotonic()
            raise KeyboardInterrupt

    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that comes during the block takes effect after it."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in _SIGNALS if is_main}
    handlers = {number: each for number, each in handlers.items() if callable(each)}
    received: list[int] = []
    try:
        for number in handlers:
            signal.signal(number, lambda number, frame: received.append(number))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number in received[:1]:
            signal.raise_signal(number)
