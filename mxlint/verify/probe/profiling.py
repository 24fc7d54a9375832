"""Profilers for one turn. They slow the program down, so such a turn is never timed."""

import collections
import contextlib
import os
import re
import sys
import threading
import time
from typing import Any, Iterator, List

from .instrument import user_lines
from .messages import OperatorTotal, Sampled

SAMPLE_SECONDS = 0.001
_WAITS = ("asnumpy", "wait_to_read", "wait_to_write", "waitall", "_settled_time")
_OPERATOR_ROW = re.compile(r"^(\S.*?)\s+(\d+)\s+([\d.]+)(?:\s+[\d.]+){3}\s*$", re.MULTILINE)
_HOUSEKEEPING = ("DeleteVariable", "WaitForVar", "SetupExec", "DeleteOperator")


@contextlib.contextmanager
def sample_lines() -> Iterator[Sampled]:
    """Sample the calling thread's stack during the block. The result is complete at its end."""
    parts = {"data": 0.0, "python": 0.0, "compute": 0.0}
    sampled = Sampled(parts, collections.defaultdict(float), collections.defaultdict(float))
    stop, switch_interval = threading.Event(), sys.getswitchinterval()
    # Otherwise samples would fall only where the program releases the interpreter's lock itself.
    sys.setswitchinterval(SAMPLE_SECONDS / 20)
    sampler = threading.Thread(target=_sample, args=(threading.get_ident(), sampled, stop))
    sampler.daemon = True
    sampler.start()
    try:
        yield sampled
    finally:
        stop.set()
        sampler.join()
        sys.setswitchinterval(switch_interval)


def _sample(thread: int, sampled: Sampled, stop: threading.Event) -> None:
    last = time.perf_counter()
    while not stop.wait(SAMPLE_SECONDS):
        frame = sys._current_frames().get(thread)
        seconds, last = time.perf_counter() - last, time.perf_counter()
        if frame:
            lines = list(user_lines(frame))
            sampled.parts[_part(frame)] += seconds
            if lines:
                sampled.own_lines[lines[0]] += seconds
            for line in set(lines):
                sampled.open_lines[line] += seconds


def _part(frame: Any) -> str:
    """What this stack is doing: loading data, running Python, or waiting for the engine."""
    names = set()
    while frame:
        names.add(frame.f_code.co_name)
        frame = frame.f_back
    if "inside_loader" in names:
        return "data"
    return "python" if names.isdisjoint(_WAITS) else "compute"


@contextlib.contextmanager
def profile_operators(mx: Any, scratch: str) -> Iterator[List[OperatorTotal]]:
    """Run MXNet's own profiler during the block. The list is filled in at its end."""
    operators: List[OperatorTotal] = []
    if not hasattr(mx.profiler, "dumps"):  # before 1.2
        yield operators
        return
    mx.profiler.set_config(
        filename=os.path.join(scratch, "profile.json"),
        profile_symbolic=True,
        profile_imperative=True,
        profile_memory=False,
        profile_api=False,
        aggregate_stats=True,
    )
    mx.profiler.set_state("run")
    try:
        yield operators
    finally:
        mx.profiler.set_state("stop")
    table = mx.profiler.dumps().partition("\noperator\n")[2].split("\n\n")[0]
    version = tuple(map(int, re.findall(r"\d+", mx.__version__)[:2]))
    counts_per_call = 2 if version < (1, 6) else 1  # older versions count its start and its end
    operators.extend(
        OperatorTotal(name, int(calls) / counts_per_call, float(milliseconds) / 1000)
        for name, calls, milliseconds in _OPERATOR_ROW.findall(table)
        if name not in _HOUSEKEEPING
    )
