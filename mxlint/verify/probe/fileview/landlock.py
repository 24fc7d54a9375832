"""Linux's Landlock makes the user's files read-only to this process and its children.

It needs no privilege. It stops what the Python view cannot see: native code and other programs.
"""

import contextlib
import os
import stat
import struct
import sys

from .linux import call, forgo_new_privileges

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_QUERY_VERSION = _PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_REMOVE_MAKE_AND_MOVE = sum(1 << bit for bit in range(4, 14))
_TRUNCATE = 1 << 14


def restrict_writes(*folders: str) -> bool:
    """Allow writes only to `folders`, devices and shared memory. False if unavailable."""
    if not sys.platform.startswith("linux"):
        return False
    try:
        version = call("syscall", _CREATE_RULESET, None, 0, _QUERY_VERSION)
        if version < 2:  # the first version forbids every rename from one folder to another
            return False
        _restrict(folders, _WRITE_FILE | (_TRUNCATE if version >= 3 else 0))
    except OSError:
        return False
    return True


def _restrict(folders: "tuple[str, ...]", write: int) -> None:
    everything = write | _REMOVE_MAKE_AND_MOVE
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("=Q", everything), 8, 0)

    def allow(path: str, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        try:
            rule = struct.pack("=Qi", rights, descriptor)
            call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        finally:
            os.close(descriptor)

    try:
        for folder in folders:
            allow(folder, everything)
        for path, rights in (("/dev/shm", everything), ("/dev", write), ("/proc", write)):
            with contextlib.suppress(OSError):
                allow(path, rights)
        for stream in ("/dev/stdout", "/dev/stderr"):
            with contextlib.suppress(OSError):
                if stat.S_ISREG(os.stat(stream).st_mode):
                    allow(stream, write)
        forgo_new_privileges()
        call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
