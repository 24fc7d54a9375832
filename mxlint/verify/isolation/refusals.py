"""What one launch was refused, and from which of the user's lines."""

from __future__ import annotations

import collections
import contextlib
import json
import math
import os
import socket
import time
from pathlib import Path
from typing import NamedTuple

from mxlint.verify.isolation.allowance import IP, Allowance
from mxlint.verify.isolation.callers import Callers
from mxlint.verify.isolation.calls import Call
from mxlint.verify.probe.fileview.notices import LAST_REFUSAL, LOOKUPS
from mxlint.verify.probe.network import REFUSAL
from mxlint.verify.rehearsal.sources import Line

NAME_SERVER = "a name server"
ENDLESS_ATTEMPTS = 3000

_QUIET_SECONDS = 1.0
"""Finding a line takes milliseconds, so it is done again only after a pause, and untimed."""


class Refusal(NamedTuple):
    address: str
    line: Line | None
    command: str | None = None
    is_incidental: bool = False
    """Programs seldom need it, so it is named only if one fails."""


class Attempt(NamedTuple):
    time: float
    is_main_thread: bool


class Refusals:
    """The supervisor's thread adds to it, and the driver's reads it."""

    def __init__(
        self, scratch: Path, allowance: Allowance, callers: Callers, is_timed: bool
    ) -> None:
        self._quiet_seconds = math.inf if is_timed else _QUIET_SECONDS
        self._scratch, self._allowance, self._callers = scratch, allowance, callers
        self._refused: dict[Refusal, object] = {}
        self._last_time: dict[object, float] = {}
        self._names: dict[str, str] = {}
        self._lookups_read = 0
        self._attempts: collections.deque[Attempt] = collections.deque(maxlen=ENDLESS_ATTEMPTS)

    def add(
        self,
        call: Call,
        address: str,
        *,
        withdrawn_by: object = None,
        is_incidental: bool = False,
        is_attempt: bool = True,
    ) -> None:
        """Without `is_attempt`, the program got what a plain run gives it, or no error at all."""
        caller = self._callers.of(call.thread)
        key = address, caller.command
        if time.monotonic() - self._last_time.get(key, -math.inf) >= self._quiet_seconds:
            line = self._callers.line_of(call.thread)
            self._refused[Refusal(address, line, caller.command, is_incidental)] = withdrawn_by
        now = self._last_time[key] = time.monotonic()
        if is_incidental:
            return
        if is_attempt:
            self._attempts.append(Attempt(now, call.thread == self._callers.leader))
        # With no thread, the probe skips no wait: the program may be waiting for its own server.
        thread = -1 if not is_attempt else 0 if caller.command else call.thread
        stamp = os.open(self._scratch / LAST_REFUSAL, os.O_WRONLY | os.O_CREAT, 0o600)
        os.write(stamp, REFUSAL.pack(now, thread))
        os.close(stamp)

    def withdraw(self, own_address: object) -> None:
        """The program has bound this port or path itself."""
        self._refused = {each: by for each, by in self._refused.items() if by != own_address}

    def name_of(self, address: IP) -> str | None:
        """The name whose look-up last gave this address."""
        lookups, self._lookups_read = self._lookups(self._lookups_read)
        for name, _, addresses, _ in lookups:
            self._names.update(dict.fromkeys(addresses, name))
        return self._names.get(str(address))

    def attempts_since(self, moment: float) -> list[Attempt]:
        return [each for each in self._attempts.copy() if each.time > moment]

    def all(self) -> list[Refusal]:
        """A failed look-up in Python stands for the refused name server, and says more."""
        lookups = [
            (name, port, addresses, Line.parse(line) if line else None)
            for name, port, addresses, line in self._lookups(0)[0]
        ]
        refused = list(self._refused.copy())
        is_asked_in_python = bool(lookups)
        lines = {_real(line) for *_, line in lookups}
        found = [
            each
            for each in refused
            if each.address != NAME_SERVER
            or each.command
            or not (is_asked_in_python and (None in lines or _real(each.line) in lines))
        ]
        for name, port, addresses, line in lookups:
            is_own_name = name in ("", socket.gethostname())
            if not (addresses or is_own_name or self._allowance.admits_name(name, port)):
                found.append(Refusal(f"{name}:{port}" if port else name, line))
        return list(dict.fromkeys(found))

    def _lookups(self, start: int) -> tuple[list[tuple[str, int | None, list[str], str]], int]:
        """Those from this offset on, and the offset of the next."""
        with contextlib.suppress(FileNotFoundError), open(self._scratch / LOOKUPS, "rb") as file:
            file.seek(start)
            *lines, unfinished = file.read().split(b"\n")
            return list(map(json.loads, lines)), file.tell() - len(unfinished)
        return [], start


def _real(line: Line | None) -> Line | None:
    return line and Line(os.path.realpath(line.path), line.number)
