"""Finds the line of the user's code behind a system call."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from mxlint.verify.probe.fileview.linux import call as call_c
from mxlint.verify.probe.fileview.notices import TRACES
from mxlint.verify.probe.fileview.seccomp import CALLS
from mxlint.verify.probe.instrument import is_user_file
from mxlint.verify.probe.network import LINE_VARIABLE, TRACE_SIGNAL
from mxlint.verify.rehearsal.sources import Line

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
# `is_user_file` knows only where the driver's own Python has it.
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python\d\.\d+t?/")
_PAUSE_SECONDS, _MOST_PAUSES = 0.005, 100


class Caller(NamedTuple):
    process: int
    command: str | None
    """The executable's name, unless it is one of the program's Pythons."""


def innermost_user_line(stack: str) -> Line | None:
    """`stack` is what `faulthandler` wrote. It spells what is not ASCII as escapes."""
    for escaped, number in _FRAME.findall(stack):
        path = _ESCAPE.sub(lambda escape: chr(int(escape[0][2:], 16)), escaped)
        if is_user_file(path) and not _STANDARD_LIBRARY.search(path):
            return Line(path, int(number))
    return None


class Callers:
    def __init__(self, scratch: Path) -> None:
        self._traces = scratch / TRACES
        self._known: dict[int, Caller] = {}
        self.leader = 0
        """The program's first process."""

    def of(self, thread: int) -> Caller:
        if thread not in self._known:
            status = Path(f"/proc/{thread}/status").read_text(errors="replace")
            fields = dict(line.partition(":\t")[::2] for line in status.split("\n"))
            process = int(fields["Tgid"])
            self._known[thread] = Caller(
                process, None if self._traces_to(process) else fields["Name"]
            )
        return self._known[thread]

    def line_of(self, thread: int) -> Line | None:
        """Its own, or the one that started its command, or where the main thread stands."""
        process = self.of(thread).process
        if line := self._trace(process, thread):
            return line
        with contextlib.suppress(psutil.Error):
            if started_at := psutil.Process(process).environ().get(LINE_VARIABLE):
                return Line.parse(started_at)
        main_threads = (pid for pid in dict.fromkeys((process, self.leader)) if pid != thread)
        return next(filter(None, (self._trace(pid, pid) for pid in main_threads)), None)

    def _traces_to(self, process: int) -> bool:
        """A daemon may have closed the file, and have another under its number."""
        with contextlib.suppress(OSError):
            for descriptor in Path(f"/proc/{process}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if descriptor.readlink() == self._traces:
                        return True
        return False

    def _trace(self, process: int, thread: int) -> Line | None:
        """The signal interrupts a call that waits for its answer, and the call is made again."""
        if not self._traces_to(process):
            return None
        with open(self._traces, errors="replace") as traces:
            traces.seek(0, os.SEEK_END)
            call_c("syscall", CALLS["tgkill"], process, thread, TRACE_SIGNAL)
            stack = ""
            for _ in range(_MOST_PAUSES):
                time.sleep(_PAUSE_SECONDS)
                more = traces.read()
                stack += more
                if stack.endswith("\n") and not more:
                    break
        return innermost_user_line(stack)
