"""Removes what a launch leaves once its processes are gone."""

from __future__ import annotations

import contextlib
import ctypes.util
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from mxlint.verify.probe.fileview.notices import SEGMENTS, SEMAPHORES


def read_lines(path: Path) -> list[str]:
    """The distinct lines of a file that the probe may have written."""
    text = os.fsdecode(path.read_bytes()) if path.exists() else ""
    return list(dict.fromkeys(text.splitlines()))


def remove_shared_memory(scratch: Path, pids: Iterable[int]) -> None:
    """Under the Python view, shared memory stays after its processes end, so it is removed here."""
    for pid in pids:  # batches on their way from a loader's worker
        for segment in Path("/dev/shm").glob(f"mx_{pid:x}_*"):
            segment.unlink(missing_ok=True)
    for names, function in ((SEGMENTS, "shm_unlink"), (SEMAPHORES, "sem_unlink")):
        for name in read_lines(scratch / names):
            getattr(ctypes.CDLL(ctypes.util.find_library("rt")), function)(os.fsencode(name))


def remove_folder(folder: Path) -> None:
    """Delete a tree, even if the program or the kernel overlay left folders without permissions."""
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
