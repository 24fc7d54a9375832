"""Show how far a long run has come, on standard error."""

from __future__ import annotations

import os
import sys
import time

from mxlint.report.text import printable

_ERASE_REST_OF_LINE = "\x1b[K"


class ProgressLine:
    """One line that is rewritten on a terminal. In a log, each update is a new line."""

    def __init__(self, is_quiet: bool) -> None:
        self._is_quiet = is_quiet
        self._is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._next_count_at = time.monotonic() + (0.5 if self._is_terminal else 15)
        self._is_showing = False

    def count_files(self, stage: str, done: int, total: int) -> None:
        """Show the count, at most ten times a second on a terminal and every 15 s in a log."""
        if (now := time.monotonic()) >= self._next_count_at:
            self._next_count_at = now + (0.1 if self._is_terminal else 15)
            self.show(f"{stage}: {done} of {total} files")

    def show(self, message: str) -> None:
        if self._is_quiet:
            return
        text = printable(message)
        if self._is_terminal:
            import shutil

            width = shutil.get_terminal_size().columns - 1
            print(f"\r{text[:width]}{_ERASE_REST_OF_LINE}", end="", file=sys.stderr, flush=True)
            self._is_showing = True
        else:
            print(f"mxlint: {text}", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._is_showing:
            print(f"\r{_ERASE_REST_OF_LINE}", end="", file=sys.stderr, flush=True)
            self._is_showing = False
