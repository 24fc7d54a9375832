"""Gives every launch of a program the same standard input."""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import stat
import threading
from collections.abc import Iterator
from typing import IO, Any

_CHUNK = 1 << 16
_POLL_SECONDS = 0.05
_TEE_WITHOUT_BLOCKING = 2


class PipedInput:
    """Reads its source only as far as a program does, and keeps that for the other launches.

    Input that no program reads is left for the next command, as a shell's `while read` loop needs.
    """

    def __init__(self, descriptor: int) -> None:
        self._source = descriptor
        mode = os.fstat(descriptor).st_mode
        self._start = os.lseek(descriptor, 0, os.SEEK_CUR) if stat.S_ISREG(mode) else None
        self._can_peek = stat.S_ISFIFO(mode) and hasattr(ctypes.CDLL(None), "tee")
        self._kept = bytearray()
        self._lock = threading.Lock()

    @classmethod
    def of(cls, stream: IO[Any] | None) -> PipedInput | None:
        """None for a terminal or `/dev/null`, and for a stream with no file behind it."""
        try:
            if stream is None or stat.S_ISCHR(os.fstat(stream.fileno()).st_mode):
                return None
        except (OSError, ValueError):
            return None
        return cls(stream.fileno())

    @contextlib.contextmanager
    def replay(self) -> Iterator[int]:
        """A descriptor from which one launch can read the input, from its start."""
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        ended = threading.Event()
        feeder = threading.Thread(target=self._feed, args=(reading, writing, ended), daemon=True)
        feeder.start()
        try:
            yield reading
        finally:
            ended.set()
            feeder.join()
            os.close(reading)

    def _feed(self, reading: int, writing: int, ended: threading.Event) -> None:
        with contextlib.suppress(OSError), open(writing, "wb", buffering=0) as pipe:
            sent = self._offer_first_byte(reading, writing, ended)
            while not ended.is_set():
                if not select.select([], [writing], [], _POLL_SECONDS)[1]:
                    continue
                data = self._read_at(sent)
                if data == b"":
                    return
                if data:
                    sent += pipe.write(data) or 0

    def _offer_first_byte(self, reading: int, writing: int, ended: threading.Event) -> int:
        """Copy one byte without consuming it, and wait until it is read. Returns the bytes sent."""
        while self._can_peek and not ended.is_set():
            with self._lock:
                if self._kept:
                    return 0
                tee = ctypes.CDLL(None).tee
                count = tee(self._source, writing, ctypes.c_size_t(1), _TEE_WITHOUT_BLOCKING)
            if count >= 0:
                while _is_readable(reading, 0) and not ended.wait(_POLL_SECONDS):
                    pass
                return int(count)
            ended.wait(_POLL_SECONDS)
        return 0

    def _read_at(self, offset: int) -> bytes | None:
        """Empty at the end of the input, and None if nothing more has come yet."""
        if self._start is not None:
            return os.pread(self._source, _CHUNK, self._start + offset)
        while offset >= len(self._kept):
            is_ready = _is_readable(self._source, _POLL_SECONDS)
            with self._lock:
                if offset < len(self._kept):
                    break
                if not (is_ready and _is_readable(self._source, 0)):
                    return None
                if not (data := os.read(self._source, _CHUNK)):
                    return b""
                self._kept += data
        return bytes(self._kept[offset : offset + _CHUNK])


def _is_readable(descriptor: int, seconds: float) -> bool:
    return bool(select.select([descriptor], [], [], seconds)[0])
