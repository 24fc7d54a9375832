"""The probe's socket to the driver, which is mxlint's own process. A message is a line of JSON."""

import json
import os
import signal
import socket
import time
from typing import Any

from .messages import Alive, decode, encode

HEARTBEAT_SECONDS = 0.5


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=descriptor)
        self._lines = self._socket.makefile("rb")
        self._last_beat = 0.0
        self.last_progress = 0.0

    def send(self, message: Any) -> None:
        try:
            self._socket.sendall(json.dumps(encode(message)).encode() + b"\n")
        except OSError:
            _kill_program()

    def receive(self) -> Any:
        try:
            line = self._lines.readline()
        except OSError:
            line = b""
        if not line:
            _kill_program()
        return json.loads(line.decode(), object_hook=decode)

    def send_last(self, message: Any) -> None:
        """Send, and never return: wait until the driver ends this process and its workers."""
        self.send(message)
        while True:
            self.receive()

    def beat(self) -> None:
        """Tell the driver that the program is making progress, and so is not hung."""
        now = self.last_progress = time.perf_counter()
        if now - self._last_beat > HEARTBEAT_SECONDS:
            self._last_beat = now
            self.send(Alive())


def _kill_program() -> None:
    """The driver is gone, so nothing else would end the program and its workers."""
    os.killpg(os.getpgrp(), signal.SIGKILL)
