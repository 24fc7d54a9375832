"""A system call of the measured program, which waits for the driver's answer."""

from __future__ import annotations

import os
import struct
from typing import NamedTuple

CURRENT_FOLDER = -100
_LONGEST_PATH = 4096
_MOST_LINKS = 40


class Answer(NamedTuple):
    """Given in place of making the call: it fails with errno `error`, or else returns `result`."""

    error: int = 0
    result: int = 0


class Call(NamedTuple):
    """One waiting call. Its methods raise OSError if the caller is gone or cannot be inspected."""

    name: str
    thread: int
    arguments: tuple[int, ...]

    def integer(self, position: int) -> int:
        """An argument of C's type `int`."""
        value = self.arguments[position] & 0xFFFFFFFF
        return value - (1 << 32) if value >> 31 else value

    @property
    def descriptor(self) -> str:
        """A path to the file or socket that is the first argument."""
        return f"/proc/{self.thread}/fd/{self.integer(0)}"

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        size = struct.calcsize(layout)
        return struct.unpack(layout, self.read(address, size).ljust(size, b"\0"))

    def text(self, position: int) -> str:
        return os.fsdecode(self.read(self.arguments[position], _LONGEST_PATH).partition(b"\0")[0])

    def as_seen(self, path: str) -> str:
        """The path by which the driver reaches what the caller sees at this absolute path."""
        return f"/proc/{self.thread}/root{path}"

    def resolve(self, path: str, folder: int = CURRENT_FOLDER, follow: bool = True) -> str:
        """Like `realpath`, among the caller's mounts. Without `follow`, a last link is kept."""
        if not path.startswith("/"):
            start = "cwd" if folder == CURRENT_FOLDER else f"fd/{folder}"
            path = os.path.join(os.readlink(f"/proc/{self.thread}/{start}"), path)
        resolved, waiting, links = "/", path.split("/")[::-1], 0
        while waiting:
            name = waiting.pop()
            if resolved == "/proc" and name in ("self", "thread-self"):
                name = str(self.thread)
            place = os.path.normpath(os.path.join(resolved, name))
            is_followed = (follow or waiting) and links < _MOST_LINKS
            if is_followed and os.path.islink(self.as_seen(place) if place != "/" else "/"):
                target = os.readlink(self.as_seen(place))
                resolved = "/" if target.startswith("/") else resolved
                waiting += target.split("/")[::-1]
                links += 1
            else:
                resolved = place
        return resolved
