"""Keeps other programs from changing permissions, owners, times and extended attributes.

Landlock does not guard these, and `tar x` or `rsync` set them on folders that already exist.
"""

import ctypes
import os
import struct

from .linux import call, forgo_new_privileges

_PR_SET_SECCOMP, _FILTER_MODE = 22, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET = 0, 4
_ALLOW, _SKIP_AND_SUCCEED, _KILL = 0x7FFF0000, 0x00050000, 0x80000000
_FCHMODAT2_AND_XATTRAT = (452, 463, 466)
# Each machine's audit code, and its numbers for the chmod, chown, utime and xattr families.
_MACHINES = {
    "x86_64": (
        0xC000003E,
        (90, 91, 268, 92, 93, 94, 260, 132, 235, 261, 280, 188, 189, 190, 197, 198, 199),
    ),
    "aarch64": (0xC00000B7, (52, 53, 54, 55, 88, 5, 6, 7, 14, 15, 16)),
}


def is_supported() -> bool:
    return os.uname().machine in _MACHINES


def ignore_metadata_changes() -> None:
    """From now on such calls succeed and do nothing, in this thread and all that it starts."""
    architecture, numbers = _MACHINES[os.uname().machine]
    steps = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, _KILL),  # a 32-bit program has other numbers
        (_LOAD, 0, 0, _NUMBER_OFFSET),
    ]
    for number in numbers + _FCHMODAT2_AND_XATTRAT:
        steps += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _SKIP_AND_SUCCEED)]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    forgo_new_privileges()
    call("prctl", _PR_SET_SECCOMP, _FILTER_MODE, program, 0, 0)
