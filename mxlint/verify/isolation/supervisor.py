"""A thread that answers the system calls which the probe's seccomp filter asks about."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Mapping

from mxlint.verify.isolation.calls import Answer, Call
from mxlint.verify.probe.confinement import LISTENER
from mxlint.verify.probe.fileview import kernel
from mxlint.verify.probe.fileview.linux import call as call_c
from mxlint.verify.probe.fileview.seccomp import CALLS

WAIT = Answer(errno.EINPROGRESS)
"""The call stays blocked, and its judge is asked again."""
Judge = Callable[[Call], Answer | None]
"""Gives the answer for a call that must not be made, or None to let the call go on."""

_RECEIVE, _SEND, _IS_WAITING = 0xC0502100, 0xC0182101, 0x80082102
_QUESTION, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_GO_ON = 1
_ASK_AGAIN_MILLISECONDS = 50
_NAMES = {number: name for name, number in CALLS.items()}


class Supervisor:
    """Passes each call to its judge. If mxlint dies, the calls that need a judge fail."""

    def __init__(self, judges: Mapping[str, Judge]) -> None:
        """`judges` gives the judge for each system call, by its name."""
        self._judges = judges
        self._near_end, self.far_end = socket.socketpair()
        self._stop, self._stopper = socket.socketpair()
        self._listener: int | None = None
        self._overlays: list[int] = []
        self._blocked: dict[int, Call] = {}
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def refresh_overlays(self) -> None:
        for overlay in list(self._overlays):
            with contextlib.suppress(OSError):
                kernel.refresh(overlay)

    def close(self) -> None:
        self._stopper.send(b"!")
        self._thread.join()
        for each in (self._near_end, self.far_end, self._stop, self._stopper):
            each.close()
        while self._overlays:
            os.close(self._overlays.pop())

    def _serve(self) -> None:
        sources = select.poll()
        for source in (self._near_end, self._stop):
            sources.register(source, select.POLLIN)
        try:
            while True:
                timeout = _ASK_AGAIN_MILLISECONDS if self._blocked else None
                for descriptor, events in sources.poll(timeout):
                    if descriptor == self._stop.fileno():
                        return
                    if descriptor == self._near_end.fileno():
                        self._take_descriptor(sources)
                    elif events & select.POLLIN:
                        self._take_question(descriptor)
                    else:  # the program's last process has ended
                        sources.unregister(descriptor)
                self._answer_blocked_calls()
        finally:
            if self._listener is not None:
                os.close(self._listener)

    def _take_descriptor(self, sources: select.poll) -> None:
        label, descriptors, _, _ = socket.recv_fds(self._near_end, 1, 1)
        if not label:
            sources.unregister(self._near_end)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            if label == LISTENER:
                self._listener = descriptor
                sources.register(descriptor, select.POLLIN)
            else:
                self._overlays.append(descriptor)

    def _take_question(self, listener: int) -> None:
        question = ctypes.create_string_buffer(_QUESTION.size)
        with contextlib.suppress(OSError):  # a signal has interrupted the call
            call_c("ioctl", listener, _RECEIVE, question)
            key, thread, _, number, _, _, *arguments = _QUESTION.unpack(question.raw)
            self._answer(key, Call(_NAMES[number], thread, tuple(arguments)))

    def _answer_blocked_calls(self) -> None:
        blocked, self._blocked = self._blocked, {}
        for key, call in blocked.items():
            with contextlib.suppress(OSError):
                call_c("ioctl", self._listener, _IS_WAITING, struct.pack("Q", key))
                self._answer(key, call)

    def _answer(self, key: int, call: Call) -> None:
        try:
            answer = self._judges[call.name](call)
        except (OSError, OverflowError):  # a call that cannot be judged is refused
            answer = Answer(errno.EPERM)
        if answer is WAIT:
            self._blocked[key] = call
            return
        reply = (0, 0, _GO_ON) if answer is None else (answer.result, -answer.error, 0)
        call_c("ioctl", self._listener, _SEND, _REPLY.pack(key, *reply))
