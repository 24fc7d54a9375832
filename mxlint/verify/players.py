"""One side of a timed launch, which runs only when it is given a turn."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from mxlint.verify.probe.messages import WHOLE_RUN, Ended, Ready, TakeTurns, Turn, TurnTaken
from mxlint.verify.process import Process, answers
from mxlint.verify.projection import Window
from mxlint.verify.results import Side
from mxlint.verify.runner import Runner
from mxlint.verify.schedule import Contender, Schedule

GROWTH_WORTH_NAMING = 2 << 20
PATIENCE = 3
"""Times its rehearsal. A side that waits for a lock that the other holds must be found out soon."""


class NoMoreSteps(Exception):
    """The program came to its end before the turn did."""


@dataclass
class Player:
    process: Process
    contender: Contender
    windows: list[Window] = field(default_factory=list)
    """All the time that it has run, beginning with its start-up."""
    turns: list[TurnTaken] = field(default_factory=list)
    """The whole turns after the warm-up."""
    first_step: TurnTaken | None = None
    has_ended: bool = False
    gpu_memory: int | None = None

    def run(self, steps: int, study: str | None = None) -> TurnTaken:
        """Raises NoMoreSteps."""
        asked = time.perf_counter()
        answer = self.process.ask(Turn(steps * self.contender.clock.stride, study))
        if not isinstance(answer, TurnTaken):
            assert isinstance(answer, Ended)
            self.has_ended = True
            self.windows.append(Window(asked, max(asked, answer.time)))
            raise NoMoreSteps
        self.windows.append(Window(answer.ended - answer.seconds, answer.ended))
        if not self.turns:
            self.gpu_memory = self.process.gpu_memory()
        return answer

    @property
    def start_up(self) -> float:
        """Until the first step begins."""
        return self.windows[0].ended - self.windows[0].began


def start_players(
    stack: contextlib.ExitStack,
    runner: Runner,
    sides: Sequence[tuple[Contender, TakeTurns]],
    at_once: bool = False,
) -> list[Player]:
    """Bring the programs to their first step. Raises NoMoreSteps.

    `at_once` saves time, but their start-ups then slow each other down.
    """
    players = []
    for group in [sides] if at_once else [[side] for side in sides]:
        began, started = time.perf_counter(), []
        for contender, task in group:
            silence = PATIENCE * contender.rehearsal.seconds if len(sides) > 1 else math.inf
            launch = runner.launch(contender.rehearsal.program, task, silence)
            started.append(Player(stack.enter_context(launch), contender))
        for player, answer in zip(started, answers([e.process for e in started]), strict=True):
            if not isinstance(answer, Ready):
                raise NoMoreSteps
            player.windows.append(Window(began, answer.time))
        players += started
    return players


def warm_up(players: Sequence[Player], schedule: Schedule) -> None:
    """The first step builds graphs and tunes cuDNN, so it is timed apart. Raises NoMoreSteps."""
    if players[0].contender.clock.name == WHOLE_RUN:
        return
    paces = []
    for player in players:
        player.first_step = player.run(1)
        steps = player.run(schedule.warm_up) if schedule.warm_up else player.first_step
        paces.append(steps.seconds / max(1, schedule.warm_up))
    if not schedule.steps:
        schedule.settle(paces)


def describe_side(
    players: Sequence[Player], schedule: Schedule, step_seconds: float, samples: float | None
) -> Side:
    first_steps = [player.first_step for player in players if player.first_step]
    turns = [turn for player in players for turn in player.turns] or first_steps
    growths = [g for player in players if (g := _growth(player, schedule)) is not None]
    return Side(
        step_seconds,
        samples_per_second=samples / step_seconds if samples else None,
        first_step_seconds=median(each.seconds for each in first_steps) if first_steps else None,
        peak_memory=max(turn.peak_memory for turn in turns),
        memory_growth=min(growths, default=None),
        gpu_memory=players[-1].gpu_memory,
        cpu_cores=sum(t.cpu_seconds for t in turns) / sum(t.seconds for t in turns),
        start_up_seconds=median(player.start_up for player in players),
    )


def _growth(player: Player, schedule: Schedule) -> float | None:
    """Bytes a step, if memory rose in both later thirds of the launch: pools fill in the first."""
    memory = [turn.memory for turn in player.turns]
    third = (len(memory) - 1) // 3
    if not third:
        return None
    early, middle, late = memory[-1 - 2 * third], memory[-1 - third], memory[-1]
    if min(middle - early, late - middle) < GROWTH_WORTH_NAMING / 2:
        return 0.0
    return float(late - early) / (2 * third * schedule.steps)
