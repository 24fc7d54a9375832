"""What `--allow-network` lets a program reach."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import socket
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import urlsplit

from mxlint.verify.results import VerifyError

EVERYTHING = "*"

Hosts = bool | str | Sequence[str]
IP = ipaddress.IPv4Address | ipaddress.IPv6Address
_Network = ipaddress.IPv4Network | ipaddress.IPv6Network

_NAME = re.compile(r"(\*\.)?[\w-]+(\.[\w-]+)*")
_LOOKUP_LASTS_SECONDS = 2.0


class _Host(NamedTuple):
    place: str | _Network
    """A name, which may start with `*.`, or a range of addresses."""
    port: int | None

    def has_port(self, port: int | None) -> bool:
        return self.port is None or port in (None, self.port)


class Allowance:
    def __init__(self, hosts: Hosts = False) -> None:
        """Raises VerifyError for a word that is no host."""
        if isinstance(hosts, bool) or hosts is None:
            hosts = [EVERYTHING] if hosts else []
        texts = [hosts] if isinstance(hosts, str) else hosts
        self.words = [word.strip() for text in texts for word in text.split(",")]
        self.is_open = EVERYTHING in self.words  # every host is allowed
        sockets = [word for word in self.words if word.startswith(("/", "@"))]
        self._sockets = {os.path.realpath(word) if word[0] == "/" else word for word in sockets}
        self._hosts = [_parse(word) for word in self.words if word not in (*sockets, EVERYTHING)]
        self._found: dict[_Host, set[IP]] = {}
        self._looked_up = -_LOOKUP_LASTS_SECONDS

    @property
    def needs_name_server(self) -> bool:
        return any(isinstance(place, str) and place != "localhost" for place, _ in self._hosts)

    def admits_socket(self, path: str) -> bool:
        return path in self._sockets

    def admits_url(self, url: str) -> bool:
        try:
            place, port = _parse(url)
        except VerifyError:
            return False
        if isinstance(place, str):
            return self.admits_name(place, port)
        return self.admits_address(place.network_address, port, None)

    def admits_name(self, name: str, port: int | None) -> bool:
        return any(
            fnmatchcase(name.lower().rstrip("."), host.place) and host.has_port(port)
            for host in self._hosts
            if isinstance(host.place, str)
        )

    def admits_address(self, address: IP, port: int | None, name: str | None) -> bool:
        """Whether the address is allowed. `name` is the host whose look-up gave it, if known."""
        places = [host.place for host in self._hosts if host.has_port(port)]
        if any(address in place for place in places if not isinstance(place, str)):
            return True
        if name is not None and self.admits_name(name, port):
            return True
        if name is not None and not address.is_loopback:
            return False
        if not self._has_found(address, port):
            self._look_up_names()
        return self._has_found(address, port)

    def _has_found(self, address: IP, port: int | None) -> bool:
        return any(address in found and host.has_port(port) for host, found in self._found.items())

    def _look_up_names(self) -> None:
        """Resolve the allowed names again, since native code gives only an address."""
        if time.monotonic() - self._looked_up < _LOOKUP_LASTS_SECONDS:
            return
        found = dict(self._found)
        for host in self._hosts:
            if isinstance(host.place, str) and "*" not in host.place:
                with contextlib.suppress(OSError, UnicodeError):
                    answers = socket.getaddrinfo(host.place, None, type=socket.SOCK_STREAM)
                    addresses = {ipaddress.ip_address(address[0]) for *_, address in answers}
                    found[host] = found.get(host, set()) | addresses
        self._found, self._looked_up = found, time.monotonic()


def _parse(word: str) -> _Host:
    with contextlib.suppress(ValueError):
        return _Host(ipaddress.ip_network(word, strict=False), None)
    with contextlib.suppress(ValueError):
        parts = urlsplit(word if "://" in word else "//" + word)
        host, port = (parts.hostname or "").rstrip("."), parts.port
        if _NAME.fullmatch(host) and host.strip("0123456789.") and (parts.scheme or not parts.path):
            return _Host(host, port)
        if parts.scheme or not parts.path:
            return _Host(ipaddress.ip_network(host), port)
    raise VerifyError(
        f"--allow-network: {word!r} is no host. Examples are data.example.com, *.example.com, "
        "localhost:5000, 10.0.0.0/8 and /run/postgresql/.s.PGSQL.5432"
    )
