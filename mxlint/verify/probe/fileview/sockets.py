"""Under the Python view, a Unix socket that the program makes lies in the scratch folder."""

import errno
import os
import socket
from typing import Any, Dict

from ..patching import Function, wrap
from .view import View, failure, real

_LONGEST_PATH = 103


class UnixSockets:
    def __init__(self, view: View) -> None:
        self._view = view
        self._names: Dict[str, str] = {}
        """The program's own name for each place that it has bound."""
        self._folders: Dict[Any, int] = {}

    def protect(self) -> None:
        wrap(socket.socket, "bind", self._bind)
        wrap(socket.socket, "getsockname", self._own_name)
        for name in ("connect", "connect_ex", "sendto"):
            wrap(socket.socket, name, self._reach)

    def _bind(self, original: Function, server: Any, address: Any) -> None:
        if self._is_in_view(server, address):
            name = os.fsdecode(address)
            entry = self._view.find(name, follow=False)
            if entry.mode:
                raise failure(errno.EADDRINUSE, name)
            address = self._shortened(self._view.to_create(entry))
            self._names[address] = name
        original(server, address)

    def _own_name(self, original: Function, server: Any) -> Any:
        address = original(server)
        return self._names.get(address, address)

    def _reach(self, original: Function, client: Any, *args: Any) -> Any:
        if args and self._is_in_view(client, args[-1]):
            try:
                place = self._view.find(os.fsdecode(args[-1])).own
            except OSError:
                place = None
            args = (*args[:-1], self._shortened(place)) if place else args
        return original(client, *args)

    def _is_in_view(self, endpoint: Any, address: Any) -> bool:
        if not isinstance(address, (str, bytes)) or endpoint.family != socket.AF_UNIX:
            return False
        name = os.fsdecode(address)
        return bool(name) and not name.startswith(("\0", "/proc/", self._view.scratch + "/"))

    def _shortened(self, place: str) -> str:
        """A path to `place` that fits in a socket's address, through /proc if it has to be."""
        if len(os.fsencode(place)) <= _LONGEST_PATH or not os.path.isdir("/proc/self/fd"):
            return place
        folder, name = os.path.split(place)
        key = folder, real.stat(folder).st_ino
        if key not in self._folders:  # it stays open, since a peer may answer to this name
            self._folders[key] = real.open(folder, os.O_RDONLY)
        return f"/proc/{os.getpid()}/fd/{self._folders[key]}/{name}"
