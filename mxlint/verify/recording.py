"""Untimed runs, which show what a program computes and what can count as its step."""

from __future__ import annotations

import contextlib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mxlint.verify.process import Message, Process, answers
from mxlint.verify.programs import Program, Statement
from mxlint.verify.runner import Runner

SHORTEST_SECONDS, LONGEST_SECONDS = 1.0, 12.0


@dataclass(frozen=True)
class Request:
    program: Program
    watched: tuple[Statement, ...] = ()
    awaited: int = 0
    """Go on until this many of `watched`, from the first, have run."""
    awaits_use: bool = False
    """Go on until a net that a watched statement hybridizes has run."""
    steps: int = 0
    to_the_end: bool = False


@dataclass(frozen=True)
class Recording:
    """Times are on the process's own clock; the rest is as probe/recorder.py sends it."""

    request: Request
    environment: Message
    devices: list[Message]
    finished: bool
    end: float
    operators: int
    ticks: dict[str, list[float]]
    counts: dict[str, int]
    headers: dict[str, str]
    streams: dict[str, list[Any]]
    parameters: dict[str, Any]
    printed: list[tuple[float, str]]
    reached: list[tuple[int, float]]
    adopted: bool
    uses: list[float]
    """When a net or loader that a watched statement set up was first and last used."""
    prefetch: int

    def step_at(self, clock: str, time: float) -> int:
        """How many steps had ended by then."""
        return bisect_right(self.ticks.get(clock, ()), time)

    def model_steps(self, time: float) -> int:
        return max(self.step_at("step", time), self.step_at("forward", time))

    def time_reached(self, statement: Statement) -> float | None:
        return dict(self.reached).get(self.request.watched.index(statement))


def record(runner: Runner, requests: Sequence[Request]) -> list[Recording]:
    """Raises ProgramFailed for the first of `requests` that fails."""

    def all_of_them() -> list[Recording]:
        groups = [[request] for request in requests] if runner.in_sequence else [requests]
        return [recording for group in groups for recording in _together(runner, group)]

    return runner.within_memory(all_of_them)


def _together(runner: Runner, requests: Sequence[Request]) -> list[Recording]:
    with contextlib.ExitStack() as stack:
        processes = [
            stack.enter_context(runner.launch(each.program, _task(runner, each), each.watched))
            for each in requests
        ]
        return list(map(_recording, requests, processes, answers(processes)))


def _task(runner: Runner, request: Request) -> dict[str, object]:
    seconds = min(max(runner.budget / 12, SHORTEST_SECONDS), LONGEST_SECONDS)
    patience = max(runner.budget / 2, 2 * seconds)
    return {
        "clock": None,
        "seconds": patience if request.to_the_end else seconds,
        "patience": patience,
        "steps": request.steps,
        "awaited": request.awaited,
        "awaits_use": request.awaits_use,
        "is_changed": bool(request.program.replacements),
    }


def _recording(request: Request, process: Process, message: Message) -> Recording:
    del message["kind"]
    return Recording(request, process.environment, process.devices, **message)
