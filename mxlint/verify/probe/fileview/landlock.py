"""The backstop: Linux's Landlock makes the user's files read-only to this process and its children.

It needs no privilege, and it stops what the view cannot see: native code and other programs.
"""

import ctypes
import os
import stat
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_NO_NEW_PRIVS = 38
_QUERY_VERSION = _PATH_BENEATH = 1
_WRITE_FILE = 1 << 1
_REMOVE_MAKE_AND_MOVE = sum(1 << bit for bit in range(4, 14))
_TRUNCATE = 1 << 14


def restrict_writes(scratch: str) -> bool:
    """Allow writes only to the scratch folder, devices and shared memory. False if unavailable."""
    if not sys.platform.startswith("linux"):
        return False
    libc = ctypes.CDLL(None)

    def call(*arguments: object) -> int:
        return int(
            libc.syscall(*[ctypes.c_long(a) if isinstance(a, int) else a for a in arguments])
        )

    version = call(_CREATE_RULESET, None, 0, _QUERY_VERSION)
    if version < 2:  # the first version forbids every rename from one folder to another
        return False
    write = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    everything = write | _REMOVE_MAKE_AND_MOVE
    allowed = {scratch: everything, "/dev/shm": everything, "/dev": write, "/proc": write}
    for stream in ("/dev/stdout", "/dev/stderr"):
        if os.path.exists(stream) and stat.S_ISREG(os.stat(stream).st_mode):
            allowed[stream] = write
    ruleset = call(_CREATE_RULESET, struct.pack("=Q", everything), 8, 0)
    if ruleset < 0:
        return False
    try:
        for path in filter(os.path.exists, allowed):
            descriptor = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", allowed[path], descriptor)
            failed = call(_ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
            os.close(descriptor)
            if failed and path == scratch:
                return False
        libc.prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        return call(_RESTRICT_SELF, ruleset, 0) == 0
    finally:
        os.close(ruleset)
