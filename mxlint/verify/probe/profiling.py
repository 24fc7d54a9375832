"""Studies of where a step goes. They slow the program down, so they never share a timed turn."""

import collections
import functools
import os
import re
import signal
import time
from typing import Any

from .events import Hooks

SAMPLE_SECONDS = 0.001
_WAITS = ("asnumpy", "wait_to_read", "wait_to_write", "waitall", "_settled_time")
_OPERATOR_ROW = re.compile(r"^(\S.*?)\s+(\d+)\s+([\d.]+)(?:\s+[\d.]+){3}\s*$", re.MULTILINE)
_HOUSEKEEPING = ("DeleteVariable", "WaitForVar", "SetupExec", "DeleteOperator")
_real_path = functools.lru_cache(None)(os.path.realpath)


class Sampler:
    """Splits wall time by what the main thread is doing.

    Python runs a signal handler only when a native call returns, still in the calling frame, so
    each sample is weighed by the time since the last.
    """

    def __init__(self, hooks: Hooks, watched: Any, answer: "dict[str, Any]") -> None:
        self._hooks, self._watched, self._answer = hooks, watched, answer
        self._split = {"data": 0.0, "python": 0.0, "compute": 0.0}
        self._statements: collections.defaultdict[int, float] = collections.defaultdict(float)

    def __enter__(self) -> None:
        self._last = time.perf_counter()
        self._handler = signal.signal(signal.SIGALRM, self._sample)
        signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS)

    def __exit__(self, *error: object) -> None:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        signal.setitimer(signal.ITIMER_REAL, 0)
        if callable(self._handler):
            signal.signal(signal.SIGALRM, self._handler)
        self._answer.update(split=self._split, statements=list(self._statements.items()))

    def _sample(self, number: int, frame: Any) -> None:
        seconds = time.perf_counter() - self._last
        is_waiting = False
        running = set()
        while frame:
            code, line = frame.f_code, frame.f_lineno or 0
            is_waiting = is_waiting or code.co_name in _WAITS
            for index, (path, first, last, _) in enumerate(self._watched):
                if first <= line <= last and _real_path(code.co_filename) == path:
                    running.add(index)
            frame = frame.f_back
        part = "data" if self._hooks.in_loader else "compute" if is_waiting else "python"
        self._split[part] += seconds
        for index in running:
            self._statements[index] += seconds
        self._last = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS)


class OperatorProfile:
    """MXNet's own profiler, read from the table that every version since 1.2 prints."""

    def __init__(self, mx: Any, scratch: str, answer: "dict[str, Any]") -> None:
        self._profiler, self._scratch, self._answer = mx.profiler, scratch, answer
        version = tuple(map(int, re.findall(r"\d+", mx.__version__)[:2]))
        self._counts_per_call = 2 if version < (1, 6) else 1  # its start and its end
        self._is_available = hasattr(mx.profiler, "dumps")

    def __enter__(self) -> None:
        if self._is_available:
            self._profiler.set_config(
                filename=os.path.join(self._scratch, "profile.json"),
                profile_symbolic=True,
                profile_imperative=True,
                profile_memory=False,
                profile_api=False,
                aggregate_stats=True,
            )
            self._profiler.set_state("run")

    def __exit__(self, *error: object) -> None:
        rows = []
        if self._is_available:
            self._profiler.set_state("stop")
            table = self._profiler.dumps().partition("\noperator\n")[2].split("\n\n")[0]
            rows = _OPERATOR_ROW.findall(table)
        self._answer["operators"] = [
            (name, int(calls) / self._counts_per_call, float(milliseconds) / 1000)
            for name, calls, milliseconds in rows
            if name not in _HOUSEKEEPING
        ]
