"""Linux's Landlock makes the user's files read-only to this process and its children.

It needs no privilege. It stops what the Python view cannot see: native code and other programs.
"""

import contextlib
import os
import stat
import struct
import sys
from typing import Dict, Sequence

from . import seccomp
from .linux import call, forgo_new_privileges

SHARED_MEMORY = "/dev/shm"

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_QUERY_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _REMOVE_FILE, _MAKE_FILE = 1 << 1, 1 << 5, 1 << 8
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_MOVE, _TRUNCATE = 1 << 13, 1 << 14
_VERSION_WITH_MOVE, _VERSION_WITH_TRUNCATE = 2, 3


def version() -> int:
    """0 if there is no Landlock."""
    if not sys.platform.startswith("linux"):
        return 0
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _QUERY_VERSION)
    except OSError:
        return 0


def can_guard_files() -> bool:
    return version() >= (1 if seccomp.is_supported() else _VERSION_WITH_TRUNCATE)


def allows_moves() -> bool:
    """Whether Landlock is there and lets files move between folders, as from its version 2."""
    return version() >= _VERSION_WITH_MOVE


def restrict_writes(folders: Sequence[str]) -> None:
    """Allow writes only to `folders`, to devices, and to the files in /dev/shm."""
    segments = _write_rights() | _MAKE_FILE | _REMOVE_FILE
    _restrict(folders, {"/dev": _write_rights(), SHARED_MEMORY: segments})
    if version() < _VERSION_WITH_TRUNCATE and seccomp.is_supported():
        seccomp.forbid_truncation()


def close_shared_memory(folders: Sequence[str]) -> None:
    """Forbid writes to /dev/shm too. A rule for /dev would include it, so each device gets one."""
    entries = ("/dev/" + name for name in os.listdir("/dev"))
    devices = [path for path in entries if path != SHARED_MEMORY and not os.path.islink(path)]
    _restrict(folders, dict.fromkeys(devices, _write_rights()))


def _write_rights() -> int:
    return _WRITE_FILE | (_TRUNCATE if version() >= _VERSION_WITH_TRUNCATE else 0)


def _restrict(folders: Sequence[str], devices: Dict[str, int]) -> None:
    write = _write_rights()
    everything = write | _REMOVE_AND_MAKE | (_MOVE if allows_moves() else 0)
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("=Q", everything), 8, 0)

    def allow(path: str, rights: int) -> None:
        descriptor = call("open", path, os.O_PATH | os.O_CLOEXEC)  # `os.open` may be the view's
        try:
            rule = struct.pack("=Qi", rights, descriptor)
            call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        finally:
            os.close(descriptor)

    try:
        for folder in folders:
            allow(folder, everything)
        for path, rights in (*devices.items(), ("/proc", write)):
            with contextlib.suppress(OSError):
                allow(path, rights)
        for stream in (1, 2):
            with contextlib.suppress(OSError):
                if stat.S_ISREG(os.fstat(stream).st_mode):
                    allow(f"/proc/self/fd/{stream}", write)
        forgo_new_privileges()
        call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
