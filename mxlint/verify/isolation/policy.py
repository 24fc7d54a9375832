"""What the programs of one run may reach, and what the report says of their isolation."""

from __future__ import annotations

import functools
import os

from mxlint.verify.isolation.allowance import Allowance, Hosts
from mxlint.verify.isolation.files import shared_memory_files
from mxlint.verify.isolation.sockets import Sockets
from mxlint.verify.probe.fileview.notices import KERNEL, PYTHON_ALONE, PYTHON_WITH_LANDLOCK
from mxlint.verify.results import VerifyError

CAUTION = "Take care with uploads: mxlint runs a program many times, with its loops cut short."

_VIEWS = {
    KERNEL: "kernel overlay",
    PYTHON_WITH_LANDLOCK: "Python view with Landlock",
    PYTHON_ALONE: "Python view alone (unguarded)",
}
_MOST_REFUSALS = 6


class Isolation:
    def __init__(self, allow_network: Hosts = False, allow_unguarded: bool = False) -> None:
        """Raises VerifyError for a bad host or a bad MXLINT_ISOLATION."""
        self.allowance, self.allows_unguarded = Allowance(allow_network), allow_unguarded
        choice = os.environ.get("MXLINT_ISOLATION") or "auto"
        if choice not in ("auto", "python"):
            raise VerifyError(f"MXLINT_ISOLATION must be auto or python, not {choice!r}")
        self.overlay_objection = "MXLINT_ISOLATION is python" if choice == "python" else None
        """Why the kernel overlay is off. Once set, it holds for all launches of both programs."""
        self.view: str | None = None
        """The kind of file view that the latest launch had."""
        self.launches: list[Sockets] = []
        # Notes for the report, keyed by address, source line and file. The first for a key is
        # kept: it comes from the unfixed program, so it has the user's line numbers.
        self.refusals: dict[str, str] = {}
        self.stops: dict[str | None, str] = {}
        self.locks: dict[str, str] = {}

    @functools.cached_property
    def shared_memory_files(self) -> frozenset[str]:
        return shared_memory_files()

    def notes(self) -> list[str]:
        refusals = list(self.refusals.values())
        if len(refusals) > _MOST_REFUSALS:
            refusals[_MOST_REFUSALS:] = [f"{len(refusals) - _MOST_REFUSALS} more were refused."]
        if refusals:
            refusals[-1] += f" {CAUTION}"
        return [*refusals, *self.stops.values(), *self.locks.values()]

    def describe(self) -> str:
        network = "network open" if self.allowance.is_open else "network closed"
        if self.allowance.words and not self.allowance.is_open:
            network += f" except {', '.join(self.allowance.words)}"
        return f"{_VIEWS[self.view]}; {network}" if self.view else network
