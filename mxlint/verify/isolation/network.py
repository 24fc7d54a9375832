"""Decides where a program's connections and datagrams may go."""

from __future__ import annotations

import contextlib
import errno
import functools
import ipaddress
import os
import re
import socket
import stat
import struct
from pathlib import Path
from typing import NamedTuple

from mxlint.verify.isolation.allowance import IP, Allowance
from mxlint.verify.isolation.calls import Answer, Call
from mxlint.verify.isolation.refusals import NAME_SERVER, Refusals
from mxlint.verify.isolation.sockets import Owner, Sockets, own_addresses, unmapped

CALLS = ("bind", "listen", "connect", "sendto", "sendmsg", "sendmmsg")

_REFUSED = Answer(errno.ECONNREFUSED)
_NETLINK, _NAME_SERVER_PORT = 16, 53
_LONGEST_ADDRESS, _MOST_PARTS = 128, 1024
_MESSAGE, _MESSAGE_WITH_LENGTH_BYTES = "PIPN", 64  # address, its size, parts, their number
_CUDA = re.compile(r"(/var)?/run/nvidia[-/].*|/tmp/nvidia-mps/.*|@cuda-uvmfd-.*")
# Sockets that the C library tries by itself, and can do without.
_NAME_SERVICES = re.compile(r"(/var)?/run/(nscd|systemd/resolve|avahi-daemon)/.*")
_USER_SERVICES = re.compile(r"(/var)?/run/(systemd/userdb|nslcd)/.*|/var/lib/sss/pipes/nss")


class _Port(NamedTuple):
    address: IP
    number: int

    def __str__(self) -> str:
        host = f"[{self.address}]" if self.address.version == 6 else self.address
        return f"{host}:{self.number}"


class NetworkJudge:
    def __init__(
        self, allowance: Allowance, sockets: Sockets, refusals: Refusals, scratch: Path
    ) -> None:
        self._allowance, self._sockets, self._refusals = allowance, sockets, refusals
        self._scratch = f"{scratch}/"

    def __call__(self, call: Call) -> Answer | None:
        if call.name in ("bind", "listen"):
            self._note_server(call)
            return None
        try:
            addresses = _destinations(call)
        except PermissionError:
            self._refusals.add(call, "an address that mxlint may not read")
            return _REFUSED
        return next(filter(None, (self._judge(call, each) for each in addresses)), None)

    def _note_server(self, call: Call) -> None:
        """Note the program's own server, and withdraw refusals from before it was listening."""
        with contextlib.suppress(OSError):
            self._sockets.add(call)
            raw = _read_address(call, *call.arguments[1:3]) if call.name == "bind" else b""
            if _family(raw) in (socket.AF_INET, socket.AF_INET6):
                self._refusals.withdraw(_port(raw).number)
            elif _family(raw) == socket.AF_UNIX:
                path = _socket_path(call, raw)
                if not (path.startswith("/") and os.path.lexists(call.as_seen(path))):
                    self._sockets.own_paths.add(path)
                    self._refusals.withdraw(path)

    def _judge(self, call: Call, raw: bytes) -> Answer | None:
        family = _family(raw)
        if family == _NETLINK or (family == socket.AF_UNSPEC and call.name == "connect"):
            return None  # a message to the kernel, or a call that disconnects the socket
        if family == socket.AF_UNIX:
            return self._judge_unix(call, _socket_path(call, raw))
        if family in (socket.AF_INET, socket.AF_INET6):
            return self._judge_port(call, _port(raw))
        self._refusals.add(call, f"an address of family {family}")
        return _REFUSED

    def _judge_unix(self, call: Call, path: str) -> Answer | None:
        if path.startswith("@"):
            self._sockets.add(call)
            owner = self._sockets.owner_of_abstract(path)
        elif path.startswith(self._scratch) or path in self._sockets.own_paths:
            return None
        else:
            try:
                is_socket = stat.S_ISSOCK(os.stat(call.as_seen(path)).st_mode)
            except OSError as error:
                return Answer(error.errno or errno.ENOENT)
            owner = Owner.STRANGER if is_socket else Owner.NOBODY
        if owner is Owner.PROGRAM or self._allowance.admits_socket(path) or _is_cuda_socket(path):
            return None
        if _NAME_SERVICES.fullmatch(path):
            return None if self._allowance.needs_name_server else _REFUSED
        if owner is not Owner.STRANGER:
            return _REFUSED
        is_incidental = bool(_USER_SERVICES.fullmatch(path))
        self._refusals.add(call, path, withdrawn_by=path, is_incidental=is_incidental)
        return _REFUSED if call.name == "connect" else _dropped(call)

    def _judge_port(self, call: Call, port: _Port) -> Answer | None:
        protocol = _protocol(call)
        if protocol == "udp":
            self._sockets.add(call)  # an answer may be sent to it
        owner = Owner.STRANGER
        if protocol != "other" and (port.address.is_loopback or port.address in self._addresses):
            owner = self._sockets.owner_of_port(protocol, port.address, port.number)
        name = self._refusals.name_of(port.address)
        if owner is Owner.PROGRAM or self._allowance.admits_address(*port, name):
            return None
        if port.number == _NAME_SERVER_PORT:
            if self._allowance.needs_name_server and port.address in _name_servers():
                return None
            self._refusals.add(call, NAME_SERVER)
            return _REFUSED
        refusal = _dropped(call) if protocol == "udp" and call.name != "connect" else _REFUSED
        if owner is Owner.OTHER_PROGRAM:
            return refusal
        if protocol == "udp" and owner is Owner.NOBODY:
            # A look-up connects to each address that it found, to sort them. It sends nothing.
            return None if call.name == "connect" else refusal
        if port.number:
            self._refusals.add(
                call,
                f"{name}:{port.number}" if name else str(port),
                withdrawn_by=port.number if owner is Owner.NOBODY else None,
                is_attempt=refusal is _REFUSED and owner is Owner.STRANGER,
            )
        return refusal

    @functools.cached_property
    def _addresses(self) -> set[IP]:
        return own_addresses()


def _protocol(call: Call) -> str:
    name = os.getxattr(call.descriptor, "system.sockprotoname").decode().lower()
    return next((protocol for protocol in ("tcp", "udp") if protocol in name), "other")


def _destinations(call: Call) -> list[bytes]:
    """The raw addresses that the call names. A connected socket's peer has been judged already."""
    arguments = call.arguments
    if call.name == "connect":
        places = [arguments[1:3]]
    elif call.name == "sendto":
        places = [arguments[4:6]]
    else:
        count = min(call.integer(2), _MOST_PARTS) if call.name == "sendmmsg" else 1
        starts = (arguments[1] + index * _MESSAGE_WITH_LENGTH_BYTES for index in range(count))
        places = [call.unpack(_MESSAGE, start)[:2] for start in starts]
    return [_read_address(call, start, size) for start, size in places if start and size]


def _read_address(call: Call, start: int, size: int) -> bytes:
    return call.read(start, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS))


def _dropped(call: Call) -> Answer:
    """Pretend that the datagram was sent: its sender expects no error, even if nobody listens."""
    if call.name == "sendto":
        return Answer(result=call.arguments[2])
    if call.name == "sendmsg":
        _, _, parts, count = call.unpack(_MESSAGE, call.arguments[1])
        return Answer(result=sum(call.unpack(f"{2 * min(count, _MOST_PARTS)}N", parts)[1::2]))
    return _REFUSED


def _family(raw: bytes) -> int:
    return int(struct.unpack("H", raw[:2].ljust(2, b"\0"))[0])


def _port(raw: bytes) -> _Port:
    raw = raw.ljust(24, b"\0")
    packed = raw[4:8] if _family(raw) == socket.AF_INET else raw[8:24]
    address = unmapped(ipaddress.ip_address(packed))
    if address.is_unspecified:
        address = ipaddress.ip_address("127.0.0.1" if address.version == 4 else "::1")
    return _Port(address, int.from_bytes(raw[2:4], "big"))


def _socket_path(call: Call, raw: bytes) -> str:
    """The path in a Unix socket's address. An abstract name starts with `@`, as in /proc/net."""
    name = os.fsdecode(raw[2:])
    if name[:1] in ("", "\0"):
        return "@" + name[1:].replace("\0", "@")
    return call.resolve(name.partition("\0")[0])


def _is_cuda_socket(path: str) -> bool:
    pipes = os.environ.get("CUDA_MPS_PIPE_DIRECTORY")
    is_control = pipes and path.startswith(os.path.join(os.path.realpath(pipes), "control"))
    return bool(is_control or _CUDA.fullmatch(path))


def _name_servers() -> set[IP]:
    found = []
    with contextlib.suppress(OSError):
        settings = Path("/etc/resolv.conf").read_text(errors="replace")
        found = re.findall(r"^nameserver\s+([\da-fA-F.:]+)", settings, re.MULTILINE)
    servers = set()
    for text in found or ["127.0.0.1"]:
        with contextlib.suppress(ValueError):
            servers.add(ipaddress.ip_address(text))
    return servers
