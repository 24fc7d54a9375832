"""How programs are launched in one run of verify or compare."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mxlint.verify.process import Process, ProgramFailed, launch
from mxlint.verify.programs import Program, Statement

Progress = Callable[[str], None]
T = TypeVar("T")

SHORTEST_SILENCE = 15.0


@dataclass
class Runner:
    device: str
    budget: float
    progress: Progress
    in_sequence: bool = False
    """Two launches do not fit in memory together, so one ends before the next begins."""

    def launch(
        self, program: Program, task: Mapping[str, object], watched: Sequence[Statement] = ()
    ) -> contextlib.AbstractContextManager[Process]:
        silence = max(SHORTEST_SILENCE, 4 * self.budget)
        return launch(program, self.device, silence, watched, task)

    def within_memory(self, work: Callable[[], T]) -> T:
        """Do `work`; if memory runs out, do it again and all later work in sequence."""
        try:
            return work()
        except ProgramFailed as failure:
            if self.in_sequence or not failure.is_out_of_memory:
                raise
        self.in_sequence = True
        return work()
