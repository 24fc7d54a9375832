"""Judges what a file view cannot guard: other processes' locks, and the files in /dev/shm."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import struct
import sys
from pathlib import Path

from mxlint.verify.isolation.calls import CURRENT_FOLDER, Answer, Call
from mxlint.verify.isolation.supervisor import WAIT
from mxlint.verify.probe.fileview.landlock import SHARED_MEMORY
from mxlint.verify.probe.fileview.view import MIRROR

if sys.platform != "win32":  # `mxlint.api` is imported there too
    import fcntl

LOCK_CALLS = ("flock", "fcntl")
# For each system call, a pair of argument positions for each path that it may change: that of the
# folder descriptor (None for the current folder), and that of the path, which is relative to that
# folder. So `openat(dir_fd, path, ...)` has (0, 1).
CHANGED_PATHS: dict[str, tuple[tuple[int | None, int], ...]] = {
    "open": ((None, 0),),
    "creat": ((None, 0),),
    "truncate": ((None, 0),),
    "unlink": ((None, 0),),
    "rename": ((None, 0), (None, 1)),
    "openat": ((0, 1),),
    "unlinkat": ((0, 1),),
    "renameat": ((0, 1), (2, 3)),
    "renameat2": ((0, 1), (2, 3)),
}

_RANGE_LOCK = "hhqqi"  # type, whence, start, length, process
_TEST_LOCK, _WAITING_COMMANDS = 36, (7, 38)
_TRANSIENT_SEGMENT = re.compile(r"sem\.|mx_[0-9a-f]+_|cuda\.shm|nccl-|mxlint-")


class LockJudge:
    """Makes the program respect locks on the real files. In the view, it would lock only a copy."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._mirror = f"{scratch}/", f"{scratch / MIRROR}/"
        self.held: dict[str, None] = {}
        """The real files whose locks the program could not have."""

    def __call__(self, call: Call) -> Answer | None:
        with contextlib.suppress(OSError):  # there is no such real file
            path = os.readlink(call.descriptor)
            if path.startswith(self._mirror):
                path = path[len(self._mirror) - 1 :]
            if path.startswith("/") and not path.startswith(self._scratch):
                return self._judge(call, path)
        return None

    def _judge(self, call: Call, path: str) -> Answer | None:
        status = os.stat(path)
        is_the_real_file = os.path.samestat(status, os.stat(call.descriptor))
        if is_the_real_file or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return None
        real = os.open(path, os.O_RDONLY)
        try:
            is_held = (_holds_file if call.name == "flock" else _holds_range)(call, real)
        finally:
            os.close(real)
        if not is_held:
            return None
        self.held[path] = None
        if call.name == "flock":
            return Answer(errno.EAGAIN) if call.integer(1) & fcntl.LOCK_NB else WAIT
        return WAIT if call.integer(1) in _WAITING_COMMANDS else Answer(errno.EAGAIN)


def _holds_file(call: Call, real: int) -> bool:
    """Whether another process holds an `flock`. The only test is to take it for an instant."""
    try:
        fcntl.flock(real, call.integer(1) | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


def _holds_range(call: Call, real: int) -> bool:
    """Whether another process holds an `fcntl` lock that conflicts with this call."""
    kind, whence, start, length, _ = call.unpack(_RANGE_LOCK, call.arguments[2])
    if kind == fcntl.F_UNLCK:
        return False
    if whence != os.SEEK_SET:
        start = length = 0
    wanted = struct.pack(_RANGE_LOCK + "0q", kind, os.SEEK_SET, start, length, 0)
    found_kind: int = struct.unpack_from("h", fcntl.fcntl(real, _TEST_LOCK, wanted))[0]
    return found_kind != fcntl.F_UNLCK


def shared_memory_files() -> frozenset[str]:
    """The files in /dev/shm to protect: all but running libraries' semaphores and segments."""
    folder = os.path.realpath(SHARED_MEMORY)
    names = os.listdir(folder) if os.access(folder, os.R_OK) else []
    paths = (os.path.join(folder, name) for name in names if not _TRANSIENT_SEGMENT.match(name))
    return frozenset(path for path in paths if os.access(path, os.W_OK) or _is_mine(path))


def _is_mine(path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.lstat(path).st_uid == os.geteuid()
    return False


class SharedMemoryJudge:
    """Refuses changes to older files in /dev/shm. Landlock cannot tell them from new segments."""

    def __init__(self, files: frozenset[str], scratch: Path) -> None:
        self._files, self._scratch = tuple(f"{path}/" for path in files), f"{scratch}/"

    def __call__(self, call: Call) -> Answer | None:
        follows_links = not call.name.startswith(("unlink", "rename"))
        with contextlib.suppress(OSError, OverflowError):  # then only Landlock judges the call
            for folder_index, path_index in CHANGED_PATHS[call.name]:
                folder = CURRENT_FOLDER if folder_index is None else call.integer(folder_index)
                path = call.resolve(call.text(path_index), folder, follows_links) + "/"
                if path.startswith(self._files) and not path.startswith(self._scratch):
                    return Answer(errno.EACCES)
        return None
