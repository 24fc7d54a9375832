"""Show how far a long run has come, on standard error."""

from __future__ import annotations

import os
import sys
import time


class ProgressLine:
    """One line that is rewritten on a terminal; in a log, a new line now and then."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._next = time.monotonic() + (0.5 if self._is_terminal else 15)
        self._is_showing = False

    def __call__(self, stage: str, done: int, total: int) -> None:
        if (now := time.monotonic()) < self._next:
            return
        self._next = now + (0.1 if self._is_terminal else 15)
        self._is_showing = self._is_terminal
        text = f"{stage}: {done} of {total} files"
        sys.stderr.write(f"\r{text}\x1b[K" if self._is_terminal else f"mxlint: {text}\n")
        sys.stderr.flush()

    def clear(self) -> None:
        if self._is_showing:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
            self._is_showing = False
