"""Readings from NVIDIA's tools. Where they are absent or have no answer, there is no figure."""

from __future__ import annotations

import contextlib
import functools
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence

from mxlint.verify.probe import cuda
from mxlint.verify.probe.messages import DeviceUsed

_PLAIN_CSV = "--format=csv,noheader,nounits"
_ANSWER_SECONDS = 10
_START_SECONDS = 120
_MIB = 1 << 20


@functools.cache
def count_outside_isolation() -> int:
    """Count the GPUs. The first use of CUDA after a boot creates devices, which isolation forbids.

    An error counts as 0 here. The probe meets it again if the program wants a GPU, and reports it.
    """
    command = [sys.executable, "-I", "-S", cuda.__file__]
    try:
        answer = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_START_SECONDS
        )
        return int(answer.stdout)
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return 0


def memory_of(pids: Collection[int]) -> int | None:
    """The bytes that these processes hold on all GPUs. None if unknown, as in most containers."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", _PLAIN_CSV]
    try:
        table = subprocess.run(query, capture_output=True, text=True, timeout=_ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return None
    rows = (line.partition(", ") for line in table.stdout.splitlines())
    sizes = [int(size) for pid, _, size in rows if size.isdigit() and pid in map(str, pids)]
    return sum(sizes) * _MIB if sizes else None


@contextlib.contextmanager
def watch_use(devices: Sequence[DeviceUsed]) -> Iterator[list[float]]:
    """How busy the program's GPUs are, from 0 to 1, filled in when the block ends."""
    readings: list[float] = []
    monitor = None
    if cards := ",".join(dict.fromkeys(each.card for each in devices if each.card)):
        query = ["-i", cards, "--query-gpu=utilization.gpu", _PLAIN_CSV, "-lms", "100"]
        with contextlib.suppress(OSError):
            monitor = subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True)
    try:
        yield readings
    finally:
        if monitor:
            monitor.terminate()
            lines = monitor.communicate()[0].splitlines()
            readings += [int(line) / 100 for line in lines if line.strip().isdigit()]
