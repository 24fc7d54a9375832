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
"""Labels for the descriptors that are sent to the driver: the seccomp listener, or an overlay."""


class Confinement(NamedTuple):
    driver_socket: int
    """A socket on which descriptors are handed to the driver."""
    overlay_objection: Optional[str]
    allows_unguarded: bool
    closes_network: bool
    checks_locks: bool
    guards_shared_memory: bool


def confine(wanted: Confinement, scratch: str, replacements: Any, program_folder: str) -> None:
    """Guard files and the network. Call it before any thread starts. Raises Unguarded."""
    overlays = fileview.install(
        scratch, replacements, program_folder, wanted.overlay_objection, wanted.allows_unguarded
    )
    rules = seccomp.lock_rules() if wanted.checks_locks else []
    if wanted.guards_shared_memory and not overlays:
        rules += seccomp.file_change_rules()
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=wanted.driver_socket) as driver:
        for overlay in overlays:
            _hand_over(driver, OVERLAY, overlay)
        if wanted.closes_network:
            _close_network(driver, rules)
        elif rules and seccomp.can_ask():
            try:
                listener = seccomp.start_asking(rules)
            except OSError:
                return
            _hand_over(driver, LISTENER, listener)


def _close_network(driver: socket.socket, other_rules: List[seccomp.Rule]) -> None:
    if not seccomp.can_ask():
        raise _cannot_close_network("that needs Linux 5.5 or later, on x86-64 or ARM64")
    try:
        _hand_over(driver, LISTENER, seccomp.start_asking(seccomp.network_rules() + other_rules))
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as trial:
            trial.bind("")
            trial.connect(trial.getsockname())
    except OSError as error:
        why = f"seccomp's user notification does not work ({os.strerror(error.errno or 0)})"
        raise _cannot_close_network(why) from None
    append_line(CLOSED, str(os.getppid()))
    network.watch(os.environ[SCRATCH_VARIABLE])


def _cannot_close_network(why: str) -> Unguarded:
    return Unguarded(
        f"cannot be kept off the network here: {why}. mxlint runs a program many times with its "
        "loops cut short, so it might publish a half-trained model. If yours sends nothing, "
        "pass --allow-network, with no hosts."
    )


def _hand_over(driver: socket.socket, label: bytes, descriptor: int) -> None:
    """Send the descriptor to the driver, and close it here."""
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [descriptor])
    driver.sendmsg([label], [rights], seccomp.NO_ADDRESS_MARK)
    os.close(descriptor)
