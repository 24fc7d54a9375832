"""Which sockets a launch has made, and whose socket stands behind an address."""

from __future__ import annotations

import contextlib
import enum
import ipaddress
import itertools
import os
import struct
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from mxlint.verify.isolation.allowance import IP
from mxlint.verify.isolation.calls import Call

_LISTENING = "0A"
_ANSWER_LASTS_SECONDS = 1.0


class Owner(enum.Enum):
    PROGRAM = enum.auto()
    OTHER_PROGRAM = enum.auto()
    """The other program of a comparison, which runs at the same time."""
    STRANGER = enum.auto()
    NOBODY = enum.auto()


class Sockets:
    def __init__(self, launches: list[Sockets]) -> None:
        """`launches` has the `Sockets` of every running launch, including this one."""
        self._launches = launches
        self._own: dict[str, str] = {}
        """For each of the program's sockets, by inode: a /proc path of its descriptor."""
        self.own_paths: set[str] = set()
        """The files of the Unix sockets that the program has bound."""
        self._changed = 0.0
        self._answers: dict[tuple[str, IP, int], tuple[float, list[str]]] = {}

    def add(self, call: Call) -> None:
        """Note the call's socket as one of the program's own."""
        inode = _inode(call.descriptor)
        if inode not in self._own or call.name == "listen":
            self._own[inode], self._changed = call.descriptor, time.monotonic()

    def owner_of_abstract(self, name: str) -> Owner:
        lines = os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n")
        rows = [line.split(None, 7) for line in lines]
        inodes = [row[6] for row in rows if row[7:] == [name]]
        # The connections that a server has accepted are listed under its name too.
        return self._owner([inode for inode in inodes if inode in self._own] or inodes)

    def owner_of_port(self, protocol: str, address: IP, port: int) -> Owner:
        """Who listens on this port. The kernel's tables are slow to read, so answers are cached."""
        key, now = (protocol, address, port), time.monotonic()
        asked, inodes = self._answers.get(key, (0.0, []))
        # A socket may get its port a little after `add`, so an answer from just then is not kept.
        is_recent = asked > max(self._changed + _ANSWER_LASTS_SECONDS, now - _ANSWER_LASTS_SECONDS)
        if not (self._are_still_open(inodes) or is_recent):
            inodes = _receivers(protocol, address, port)
            self._answers[key] = now, inodes
        return self._owner(inodes)

    def _are_still_open(self, inodes: list[str]) -> bool:
        try:
            return bool(inodes) and all(_inode(self._own[inode]) == inode for inode in inodes)
        except (OSError, KeyError):
            return False

    def _owner(self, inodes: list[str]) -> Owner:
        if not inodes:
            return Owner.NOBODY
        if all(inode in self._own for inode in inodes):
            return Owner.PROGRAM
        launches = list(self._launches)
        for inode in inodes:
            if not any(inode in launch._own for launch in launches):
                return Owner.STRANGER
        return Owner.OTHER_PROGRAM


def own_addresses() -> set[IP]:
    found: set[IP] = set()
    with contextlib.suppress(OSError):
        for entry in itertools.chain.from_iterable(psutil.net_if_addrs().values()):
            with contextlib.suppress(ValueError):  # a hardware address
                found.add(ipaddress.ip_address(entry.address.partition("%")[0]))
    return found


def unmapped(address: IP) -> IP:
    """The IPv4 address inside one such as `::ffff:10.0.0.1`; any other address as it is."""
    return getattr(address, "ipv4_mapped", None) or address


def _inode(descriptor: str) -> str:
    return os.readlink(descriptor).removeprefix("socket:[").removesuffix("]")


def _receivers(protocol: str, address: IP, port: int) -> list[str]:
    """The inodes of the sockets that could receive what is sent to this address and port."""
    bound = list(_bound_to(protocol, port))
    any_address = ["0.0.0.0", "::"] if address.version == 4 else ["::"]
    for wanted in (address, *map(ipaddress.ip_address, any_address)):
        if inodes := [inode for local, inode in bound if local == wanted]:
            return inodes
    return []


def _bound_to(protocol: str, port: int) -> Iterator[tuple[IP, str]]:
    """The address and the inode of each socket that receives on this port."""
    for table in (protocol, protocol + "6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            next(lines)
            for row in map(str.split, lines):
                if protocol == "tcp" and row[3] != _LISTENING:
                    break  # listeners come first
                digits, _, local_port = row[1].partition(":")
                if int(local_port, 16) == port:
                    words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
                    packed = struct.pack(f"={len(words)}I", *words)
                    yield unmapped(ipaddress.ip_address(packed)), row[9]
