"""The line to the driver: one JSON object a line, each way."""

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
            self._abandoned()

    def receive(self) -> Any:
        try:
            line = self._lines.readline()
        except OSError:
            line = b""
        if not line:
            self._abandoned()
        return json.loads(line.decode(), object_hook=decode)

    def send_last(self, message: Any) -> None:
        """Send, then stand still until the driver ends this process and its workers."""
        self.send(message)
        while True:
            self.receive()

    def beat(self) -> None:
        """Say that the program is getting on, which tells it from one that hangs."""
        now = self.last_progress = time.perf_counter()
        if now - self._last_beat > HEARTBEAT_SECONDS:
            self._last_beat = now
            self.send(Alive())

    @staticmethod
    def _abandoned() -> None:
        os.killpg(os.getpgrp(), signal.SIGKILL)
