"""Notes when a refused connection, and not a bug, seems to have stopped the program.

That program counts as finished, so that an upload after the work does not cost the results.
"""

import _thread
import json
import linecache
import os
import re
import subprocess
import sys
import threading
import traceback
from typing import Any, Callable, NamedTuple, Optional

from .fileview.notices import GIVE_UP, STOP, append_line
from .fileview.view import real
from .network import Waits, is_connection_error, last_refusal

_DELIBERATE = re.compile(r"\b(raise|assert)\b")


class GaveUp(BaseException):
    def __init__(self) -> None:
        super().__init__("it kept waiting for the network")


class Stop(NamedTuple):
    """Where the program stopped after a refusal. The driver judges whether that was the cause."""

    message: str
    path: Optional[str]
    line: Optional[int]
    is_connection_error: bool
    is_deliberate: bool
    """The program chose to fail, as it does when it has run out of retries."""


def note_stop(scratch: str, error: BaseException, last_progress: float, failure: Any) -> bool:
    """Write a `Stop` for the driver if a refusal may have caused `error`. True if written."""
    refusal_time = last_refusal(scratch)[0]
    is_refusal = is_connection_error(error)
    if not refusal_time or (refusal_time < last_progress and not is_refusal):
        return False
    message, path, line = failure
    source = linecache.getline(path, line) if path and line else ""
    is_exit = isinstance(error, (SystemExit, GaveUp, subprocess.SubprocessError))
    is_deliberate = is_exit or bool(_DELIBERATE.search(source))
    append_line(STOP, json.dumps(Stop(message, path, line, is_refusal, is_deliberate)))
    return True


def end_endless_retries(scratch: str, report: Callable[[BaseException, Any], None]) -> None:
    """`report` is called when the program sleeps too often, or when the driver finds it stuck."""
    pid, main_thread = os.getpid(), threading.get_ident()

    def give_up() -> None:
        if os.getpid() == pid and threading.get_ident() == main_thread:
            report(GaveUp(), traceback.extract_stack())

    def wait_for_driver() -> None:
        real.close(real.open(os.path.join(scratch, GIVE_UP), os.O_RDONLY))
        report(GaveUp(), traceback.extract_stack(sys._current_frames()[main_thread]))

    if real.access(os.path.join(scratch, GIVE_UP), os.F_OK):
        Waits.give_up = give_up
        _thread.start_new_thread(wait_for_driver, ())  # the program's `threading` never lists it
