"""Confines the probe's first process, and with it all that the program starts.

The driver's side is `mxlint.verify.isolation`.
"""

import array
import os
import socket
from typing import Any, List, NamedTuple, Optional

from . import network
from .fileview import seccomp
from .fileview import setup as fileview
from .fileview.notices import CLOSED, SCRATCH_VARIABLE, Unguarded, append_line

LISTENER, OVERLAY = b"L", b"O"
"""What a descriptor is that the driver is handed."""


class Confinement(NamedTuple):
    line: int
    """A socket on which descriptors are handed to the driver."""
    overlay_objection: Optional[str]
    allows_unguarded: bool
    closes_network: bool
    checks_locks: bool
    guards_shared_memory: bool


def confine(wanted: Confinement, scratch: str, replacements: Any, program_folder: str) -> None:
    """Call it before any thread starts. Raises Unguarded."""
    overlays = fileview.install(
        scratch, replacements, program_folder, wanted.overlay_objection, wanted.allows_unguarded
    )
    rules = seccomp.lock_rules() if wanted.checks_locks else []
    if wanted.guards_shared_memory and not overlays:
        rules += seccomp.file_change_rules()
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=wanted.line) as line:
        for overlay in overlays:
            _hand_over(line, OVERLAY, overlay)
        if wanted.closes_network:
            _close_network(line, rules)
        elif rules and seccomp.can_ask():
            try:
                listener = seccomp.start_asking(rules)
            except OSError:
                return
            _hand_over(line, LISTENER, listener)


def _close_network(line: socket.socket, other_rules: List[seccomp.Rule]) -> None:
    if not seccomp.can_ask():
        raise _open_network("that needs Linux 5.5 or later, on x86-64 or ARM64")
    try:
        _hand_over(line, LISTENER, seccomp.start_asking(seccomp.network_rules() + other_rules))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as trial:
            trial.bind("")
            trial.connect(trial.getsockname())
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise _open_network(f"seccomp's user notification does not work ({reason})") from None
    append_line(CLOSED, str(os.getppid()))
    network.watch(os.environ[SCRATCH_VARIABLE])


def _open_network(why: str) -> Unguarded:
    return Unguarded(
        f"cannot be kept off the network here: {why}. mxlint runs a program many times with its "
        "loops cut short, so it might publish a half-trained model. If yours sends nothing, "
        "pass --allow-network, with no hosts."
    )


def _hand_over(line: socket.socket, label: bytes, descriptor: int) -> None:
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor])
    line.sendmsg([label], [rights], seccomp.NO_ADDRESS_MARK)
    os.close(descriptor)
