"""What the programs of one run may reach, and what the report says of their isolation."""

from __future__ import annotations

import functools
import os

from mxlint.verify.isolation.allowance import Allowance, Hosts
from mxlint.verify.isolation.files import shared_memory_files
from mxlint.verify.isolation.sockets import Sockets
from mxlint.verify.probe.fileview.notices import KERNEL, PYTHON_ALONE, PYTHON_WITH_LANDLOCK
from mxlint.verify.results import VerifyError

_VIEWS = {
    KERNEL: "kernel overlay",
    PYTHON_WITH_LANDLOCK: "Python view with Landlock",
    PYTHON_ALONE: "Python view alone (unguarded)",
}
_MOST_NOTES = 6


class Isolation:
    def __init__(self, allow_network: Hosts = False, allow_unguarded: bool = False) -> None:
        """Raises VerifyError for a bad host or a bad MXLINT_ISOLATION."""
        self.allowance, self.allows_unguarded = Allowance(allow_network), allow_unguarded
        choice = os.environ.get("MXLINT_ISOLATION") or "auto"
        if choice not in ("auto", "python"):
            raise VerifyError(f"MXLINT_ISOLATION must be auto or python, not {choice!r}")
        self.overlay_objection = "MXLINT_ISOLATION is python" if choice == "python" else None
        """Once it is set, all later launches use the Python view, so both sides are alike."""
        self.view: str | None = None
        """Of the latest launch."""
        self.has_met_lock = False
        self.launches: list[Sockets] = []
        self._notes: dict[object, str] = {}

    @functools.cached_property
    def shared_memory_files(self) -> frozenset[str]:
        return shared_memory_files()

    def note(self, subject: object, text: str) -> None:
        """The first note on a subject is kept. It has the lines of the user's own files."""
        self._notes.setdefault(subject, text)

    def notes(self) -> list[str]:
        stops = [text for subject, text in self._notes.items() if isinstance(subject, tuple)]
        others = [text for text in self._notes.values() if text not in stops]
        if len(others) > _MOST_NOTES:
            others[_MOST_NOTES:] = [f"{len(others) - _MOST_NOTES} more were refused."]
        return others + stops

    def describe(self) -> str:
        network = "network open" if self.allowance.is_open else "network closed"
        if self.allowance.words and not self.allowance.is_open:
            network += f" except {', '.join(self.allowance.words)}"
        return f"{_VIEWS[self.view]}; {network}" if self.view else network
