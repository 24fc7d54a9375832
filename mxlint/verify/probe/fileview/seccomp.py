"""Filters on system calls, for what neither the overlay nor Landlock guards.

A filter binds the thread that sets it, and every thread and process which that starts.
"""

import ctypes
import errno
import os
import platform
import re
import struct
import sys
from typing import List, NamedTuple, Sequence, Tuple

from .linux import call, forgo_new_privileges

OWN_SOCKET_MARK = 0x6D786C69
"""A `connect` with this in the unused upper half of its descriptor skips the driver's check."""
NO_ADDRESS_MARK = 0x804
"""A `sendmsg` with these flags skips the check. Unix sockets ignore MSG_CONFIRM|MSG_DONTROUTE."""

# Each call's number on x86-64 and on ARM64, or 0 where the machine lacks the call.
_NUMBERS = {
    "bind": (49, 200),
    "connect": (42, 203),
    "creat": (85, 0),
    "fcntl": (72, 25),
    "flock": (73, 32),
    "gettid": (186, 178),
    "io_uring_setup": (425, 425),
    "listen": (50, 201),
    "open": (2, 0),
    "openat": (257, 56),
    "openat2": (437, 437),
    "rename": (82, 0),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "tgkill": (234, 131),
    "truncate": (76, 45),
    "unlink": (87, 0),
    "unlinkat": (263, 35),
}
_FCHMODAT2_AND_XATTRAT = (452, 463, 466)
# Each machine's audit code, its column above, and its chmod, chown, utime and xattr families.
_MACHINES = {
    "x86_64": (
        0xC000003E,
        0,
        (90, 91, 268, 92, 93, 94, 260, 132, 235, 261, 280, 188, 189, 190, 197, 198, 199),
    ),
    "aarch64": (0xC00000B7, 1, (52, 53, 54, 55, 88, 5, 6, 7, 14, 15, 16)),
}
_ARCHITECTURE, _COLUMN, _METADATA_CALLS = _MACHINES.get(platform.machine(), (0, 0, ()))
CALLS = {name: numbers[_COLUMN] for name, numbers in _NUMBERS.items() if numbers[_COLUMN]}
"""The number of each call that this machine has."""

_SET_FILTER, _NEW_LISTENER = 1, 8
# Without this flag, Linux before 5.16 turns on mitigations that slow the program's arithmetic.
_KEEP_SPECULATION = 4
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_ALLOW, _ASK, _FAIL_WITH, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_FLAGS_ARGUMENT = {"open": 1, "openat": 2}
_SET_LOCK_COMMANDS = (6, 7, 37, 38)
_FIRST_KERNEL_THAT_ASKS = (5, 5)


class _Test(NamedTuple):
    """Holds if these bits of an argument have this value."""

    argument: int
    value: int
    bits: int = 0xFFFFFFFF
    is_upper_half: bool = False


class Rule(NamedTuple):
    """The first rule whose tests all hold decides about a call."""

    number: int
    action: int
    tests: Sequence[_Test]


def is_supported() -> bool:
    is_64_bit_linux = sys.platform.startswith("linux") and sys.maxsize > 1 << 32
    return is_64_bit_linux and bool(_ARCHITECTURE)


def can_ask() -> bool:
    """Whether another process can be asked about a call, and can let it go on."""
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return is_supported() and release >= _FIRST_KERNEL_THAT_ASKS


def ignore_metadata_changes() -> None:
    """Turn changes of modes, owners and times into no-ops, since Landlock does not guard them."""
    _install([Rule(number, _FAIL_WITH, ()) for number in _METADATA_CALLS + _FCHMODAT2_AND_XATTRAT])


def forbid_truncation() -> None:
    """Forbid emptying a file without opening it for writing, which Landlock 1 and 2 would allow."""
    denied = _FAIL_WITH | errno.EACCES
    rules = _rules("truncate", denied) + _rules("openat2", _FAIL_WITH | errno.ENOSYS)
    for name, flags in _FLAGS_ARGUMENT.items():
        rules += _rules(name, denied, _Test(flags, os.O_TRUNC, os.O_TRUNC | os.O_ACCMODE))
    _install(rules)


def network_rules() -> List[Rule]:
    """Ask about each call that names an address. Traffic on a connected socket is not slowed."""
    return [
        *_rules("connect", _ALLOW, _Test(0, OWN_SOCKET_MARK, is_upper_half=True)),
        *_rules("sendmsg", _ALLOW, _Test(2, NO_ADDRESS_MARK, NO_ADDRESS_MARK)),
        *_rules("sendto", _ALLOW, _Test(5, 0)),
        *_rules("bind listen connect sendto sendmsg sendmmsg", _ASK),
        *_rules("io_uring_setup", _FAIL_WITH | errno.ENOSYS),  # its requests pass no filter
    ]


def lock_rules() -> List[Rule]:
    rules = _rules("flock", _ASK)
    for command in _SET_LOCK_COMMANDS:
        rules += _rules("fcntl", _ASK, _Test(1, command))
    return rules


def file_change_rules() -> List[Rule]:
    """Ask about the calls that can change or remove an existing file."""
    rules = []
    is_new = os.O_CREAT | os.O_EXCL
    for name, flags in _FLAGS_ARGUMENT.items():
        rules += _rules(name, _ALLOW, _Test(flags, 0, os.O_TRUNC | os.O_ACCMODE))
        rules += _rules(name, _ALLOW, _Test(flags, is_new, is_new))
    rules += _rules("open openat creat truncate unlink unlinkat rename renameat renameat2", _ASK)
    return rules + _rules("openat2", _FAIL_WITH | errno.ENOSYS)


def start_asking(rules: Sequence[Rule]) -> int:
    """Install the rules. Returns the descriptor on which the driver is asked about calls."""
    return _install(rules, _NEW_LISTENER)


def _rules(names: str, action: int, *tests: _Test) -> List[Rule]:
    return [Rule(CALLS[name], action, tests) for name in names.split() if name in CALLS]


def _install(rules: Sequence[Rule], flags: int = 0) -> int:
    steps = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 1, 0, _ARCHITECTURE),
        (_RETURN, 0, 0, _KILL),  # a 32-bit program has other numbers
    ]
    for rule in rules:
        steps += _compile(rule)
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    forgo_new_privileges()
    return call("syscall", CALLS["seccomp"], _SET_FILTER, flags | _KEEP_SPECULATION, program)


def _compile(rule: Rule) -> List[Tuple[int, int, int, int]]:
    """The BPF code of a rule. It is built backwards, since a failed test jumps over the rest."""
    steps = [(_RETURN, 0, 0, rule.action)]
    for test in rule.tests:
        offset = _ARGUMENTS_OFFSET + 8 * test.argument + 4 * test.is_upper_half
        compare = (_JUMP_IF_EQUAL, 0, len(steps), test.value)
        steps = [(_LOAD, 0, 0, offset), (_AND, 0, 0, test.bits), compare, *steps]
    return [(_LOAD, 0, 0, _NUMBER_OFFSET), (_JUMP_IF_EQUAL, 0, len(steps), rule.number), *steps]
