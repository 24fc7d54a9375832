"""CPU time and memory of the program. Loader workers count where /proc shows them."""

import contextlib
import os
import resource
import sys
import time


def cpu_seconds() -> float:
    times = os.times()
    seconds = time.process_time() + times.children_user + times.children_system
    processes = sys.modules.get("multiprocessing.process")
    for worker in list(getattr(processes, "_children", ())):
        fields = _read(f"/proc/{worker.pid}/stat").rpartition(")")[2].split()
        seconds += sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")  # utime and stime
    return seconds


def memory() -> int:
    return _status("VmRSS:") or peak_memory()


def peak_memory() -> int:
    # Linux carries ru_maxrss over from the parent process; macOS has no /proc.
    return _status("VmHWM:") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _status(field: str) -> int:
    words = _read("/proc/self/status").partition(field)[2].split()
    return int(words[0]) * 1024 if words else 0


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""
