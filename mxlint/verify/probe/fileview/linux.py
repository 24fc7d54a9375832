"""The system calls that Python has no function for."""

import ctypes
import functools
import os
from typing import Any

_PR_SET_NO_NEW_PRIVS = 38


@functools.lru_cache(None)
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: Any) -> int:
    """Call a function of the C library, and raise OSError if it fails."""
    values = [os.fsencode(each) if isinstance(each, str) else each for each in arguments]
    result = getattr(_libc(), function)(
        *[ctypes.c_long(each) if isinstance(each, int) else each for each in values]
    )
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{function}: {os.strerror(code)}")
    return int(result)


def forgo_new_privileges() -> None:
    """Landlock and seccomp require this of a process that is not root."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
