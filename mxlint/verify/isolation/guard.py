"""Sets up the isolation of one launch, and reports the connections and locks that it refused."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

from mxlint.verify.isolation import files, network
from mxlint.verify.isolation.callers import Callers
from mxlint.verify.isolation.policy import CAUTION, Isolation
from mxlint.verify.isolation.refusals import ENDLESS_ATTEMPTS, NAME_SERVER, Refusal, Refusals
from mxlint.verify.isolation.sockets import Sockets
from mxlint.verify.isolation.supervisor import Judge, Supervisor
from mxlint.verify.isolation.variables import put_trackers_offline, remove_proxies
from mxlint.verify.launch.cleanup import read_lines
from mxlint.verify.launch.programs import UserProgram, shown
from mxlint.verify.probe import stops
from mxlint.verify.probe.confinement import Confinement
from mxlint.verify.probe.fileview.notices import GIVE_UP, KIND, STOP
from mxlint.verify.results import Failure

_MOST_HINTS = 3
_RETRYING_SECONDS = 2.0
_LONGEST_MESSAGE = 160


class Stop(NamedTuple):
    """The program ended early, after a connection was refused."""

    failure: Failure
    is_explained: bool
    """The refusal accounts for the failure. If false, the program has a fault of its own."""
    is_certain: bool
    """The error is the refusal itself. If false, the program may have had another reason."""


class Guard:
    def __init__(
        self, isolation: Isolation, program: UserProgram, scratch: Path, is_timed: bool
    ) -> None:
        self._isolation, self._program, self._scratch = isolation, program, scratch
        allowance = isolation.allowance
        self._is_timed, self._is_closed = is_timed, not allowance.is_open
        self._callers = Callers(scratch)
        self._refusals = Refusals(scratch, allowance, self._callers, is_timed)
        self._sockets = Sockets(isolation.launches)
        self._locks = files.LockJudge(scratch)
        self._proxies: list[str] = []
        self._has_given_up = False
        if self._is_closed:
            os.mkfifo(scratch / GIVE_UP)
        isolation.launches.append(self._sockets)
        connections = network.NetworkJudge(allowance, self._sockets, self._refusals, scratch)
        changes = files.SharedMemoryJudge(isolation.shared_memory_files, scratch)
        judges: dict[str, Judge] = {
            **dict.fromkeys(network.CALLS, connections),
            **dict.fromkeys(files.LOCK_CALLS, self._locks),
            **dict.fromkeys(files.CHANGED_PATHS, changes),
        }
        self._supervisor = Supervisor(judges)

    @property
    def confinement(self) -> Confinement:
        isolation = self._isolation
        return Confinement(
            driver_socket=self._supervisor.far_end.fileno(),
            overlay_objection=isolation.overlay_objection,
            allows_unguarded=isolation.allows_unguarded,
            closes_network=self._is_closed,
            # Checking locks takes time, so a timed run does it only if a rehearsal met a held lock.
            checks_locks=bool(isolation.locks) or not self._is_timed,
            guards_shared_memory=bool(isolation.shared_memory_files),
        )

    def adjust(self, variables: dict[str, str]) -> None:
        if self._is_closed:
            self._proxies = remove_proxies(variables, self._isolation.allowance)
            put_trackers_offline(variables, self._isolation.allowance, self._scratch / "tmp")

    def started(self, leader: int) -> None:
        self._callers.leader = leader
        self._supervisor.far_end.close()

    def show_new_files(self, is_waiting: bool) -> None:
        """Let the program see new real files. A timed program is disturbed only while it waits."""
        if is_waiting or not self._is_timed:
            self._supervisor.refresh_overlays()

    def is_retrying(self, since: float) -> bool:
        attempts = self._refusals.attempts_since(since)
        return bool(attempts) and attempts[-1].time - attempts[0].time > _RETRYING_SECONDS

    def is_spinning(self, since: float) -> bool:
        attempts = self._refusals.attempts_since(since)
        return sum(each.is_main_thread for each in attempts) >= ENDLESS_ATTEMPTS

    def give_up(self, since: float) -> bool:
        """Tell the program to end if it was refused a connection after `since`. True if told."""
        if self._has_given_up or not self._refusals.attempts_since(since):
            return False
        with contextlib.suppress(OSError):
            os.close(os.open(self._scratch / GIVE_UP, os.O_WRONLY | os.O_NONBLOCK))
            self._has_given_up = True
        return self._has_given_up

    @property
    def was_refused(self) -> bool:
        return any(not each.is_incidental for each in self._refusals.all())

    def stop(self) -> Stop | None:
        """How the program ended, if it failed soon after a refused connection."""
        lines = read_lines(self._scratch / STOP)
        if not lines:
            return None
        said = stops.Stop(*json.loads(lines[0]))
        failure = self._program.failure(said.message, said.path, said.line)
        refused_at = [each.line for each in self._refusals.all()]
        is_certain = said.is_connection_error or (said.path, said.line) in refused_at
        return Stop(failure, self.was_refused and (is_certain or said.is_deliberate), is_certain)

    def note_stop(self, stop: Stop) -> None:
        failure = stop.failure
        place = f" at {failure.path}:{failure.line}" if failure.path else ""
        message = textwrap.shorten(failure.message, _LONGEST_MESSAGE, placeholder=" ...")
        self._isolation.stops.setdefault(
            failure.source,
            f"After a refusal, {self._program.name} stopped{place} ({message}). "
            "What follows there was neither run nor compared.",
        )

    def with_hints(self, failure: Failure) -> Failure:
        # Only the last few are shown, so the incidental (seldom needed) ones are sorted first.
        refusals = sorted(self._refusals.all(), key=lambda refusal: not refusal.is_incidental)
        hints = [self._describe(each) for each in refusals[-_MOST_HINTS:]]
        hints += [CAUTION] if hints else []
        hints += [_describe_lock(path) for path in list(self._locks.held)]
        if self._proxies and self._isolation.allowance.words:
            hints.append(
                f"{', '.join(self._proxies)} was unset, since a proxy leads to every host. "
                "To use it, name the proxy in --allow-network."
            )
        return dataclasses.replace(failure, hints=(*hints, *failure.hints))

    def _describe(self, refusal: Refusal) -> str:
        address, line, command, _ = refusal
        who = self._program.place(*line) if line else self._program.name
        who += f", through `{command}`," if command else ""
        if address == NAME_SERVER:
            address, flag = f"{NAME_SERVER}, to look up a host", "--allow-network=HOST"
        elif address.startswith("an address"):
            flag = "--allow-network"
        else:
            flag = f"--allow-network={shlex.quote(address)}"
        return f"{who} tried to reach {address}. mxlint refused that; {flag} allows it."

    def close(self) -> None:
        """Call it when the program's processes are gone."""
        self._supervisor.close()
        isolation = self._isolation
        isolation.launches.remove(self._sockets)
        isolation.view = next(iter(read_lines(self._scratch / KIND)), isolation.view)
        for refusal in self._refusals.all():
            if not refusal.is_incidental:
                isolation.refusals.setdefault(refusal.address, self._describe(refusal))
        for path in self._locks.held:
            isolation.locks.setdefault(path, _describe_lock(path))


def _describe_lock(path: str) -> str:
    return f"The program wanted a lock on {shown(path)}, which another process holds."
