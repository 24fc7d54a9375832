"""Studies of where a step goes. They slow the program down, so they never share a timed turn."""

import collections
import os
import re
import sys
import threading
import time
from typing import Any, List, Optional

from .instrument import user_lines
from .messages import OperatorTotal, Sampled

SAMPLE_SECONDS = 0.001
_WAITS = ("asnumpy", "wait_to_read", "wait_to_write", "waitall", "_settled_time")
_OPERATOR_ROW = re.compile(r"^(\S.*?)\s+(\d+)\s+([\d.]+)(?:\s+[\d.]+){3}\s*$", re.MULTILINE)
_HOUSEKEEPING = ("DeleteVariable", "WaitForVar", "SetupExec", "DeleteOperator")


class Study:
    """Stands around a turn. This one finds nothing."""

    def __init__(self) -> None:
        self.sampled: Optional[Sampled] = None
        self.operators: List[OperatorTotal] = []

    def __enter__(self) -> "Study":
        return self

    def __exit__(self, *error: object) -> None:
        pass


class LineSampler(Study):
    """Splits wall time by what the thread that makes the steps is doing."""

    def __enter__(self) -> Study:
        self._stop = threading.Event()
        self._switch_interval = sys.getswitchinterval()
        # Or samples would fall only where the program gives up the interpreter's lock by itself.
        sys.setswitchinterval(SAMPLE_SECONDS / 20)
        self._sampler = threading.Thread(target=self._sample, args=(threading.get_ident(),))
        self._sampler.daemon = True
        self._sampler.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._stop.set()
        self._sampler.join()
        sys.setswitchinterval(self._switch_interval)

    def _sample(self, thread: int) -> None:
        parts = {"data": 0.0, "python": 0.0, "compute": 0.0}
        sampled = Sampled(parts, collections.defaultdict(float), collections.defaultdict(float))
        last = time.perf_counter()
        while not self._stop.wait(SAMPLE_SECONDS):
            frame = sys._current_frames().get(thread)
            seconds, last = time.perf_counter() - last, time.perf_counter()
            if frame:
                lines = list(user_lines(frame))
                parts[_part(frame)] += seconds
                for line in lines[:1]:
                    sampled.own_lines[line] += seconds
                for line in set(lines):
                    sampled.open_lines[line] += seconds
        self.sampled = sampled


def _part(frame: Any) -> str:
    names = set()
    while frame:
        names.add(frame.f_code.co_name)
        frame = frame.f_back
    if "_inside_loader" in names:
        return "data"
    return "python" if names.isdisjoint(_WAITS) else "compute"


class OperatorProfiler(Study):
    """MXNet's own profiler, read from the table that every version since 1.2 prints."""

    def __init__(self, mx: Any, scratch: str) -> None:
        super().__init__()
        self._profiler, self._scratch = mx.profiler, scratch
        version = tuple(map(int, re.findall(r"\d+", mx.__version__)[:2]))
        self._counts_per_call = 2 if version < (1, 6) else 1  # its start and its end
        self._is_available = hasattr(mx.profiler, "dumps")

    def __enter__(self) -> Study:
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
        return self

    def __exit__(self, *error: object) -> None:
        rows = []
        if self._is_available:
            self._profiler.set_state("stop")
            table = self._profiler.dumps().partition("\noperator\n")[2].split("\n\n")[0]
            rows = _OPERATOR_ROW.findall(table)
        self.operators = [
            OperatorTotal(name, int(calls) / self._counts_per_call, float(milliseconds) / 1000)
            for name, calls, milliseconds in rows
            if name not in _HOUSEKEEPING
        ]
