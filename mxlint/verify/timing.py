"""Times two programs in alternating turns over the same steps, launch after launch."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from mxlint.verify.clocks import Clock, Pacing, samples_per_step
from mxlint.verify.probe.messages import WHOLE_RUN, Ready, Turn, TurnTaken
from mxlint.verify.process import Process, answers
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.results import Side
from mxlint.verify.runner import Runner
from mxlint.verify.schedule import Contender, Schedule, plan
from mxlint.verify.statistics import FEWEST_LAUNCHES, Estimate, Pair, estimate

LAUNCH_SECONDS = 1.5
LAUNCHES_IN_BUDGET = 40
GROWTH_WORTH_NAMING = 2 << 20

GivesUp = Callable[[Estimate, float], bool]
"""Whether to stop before the verdict is clear, given the estimate and the seconds spent."""


class NoMoreSteps(Exception):
    """The program came to its end before the turn did."""


@dataclass
class Player:
    """One side in one launch."""

    process: Process
    clock: Clock
    first_step: float | None = None
    turns: list[TurnTaken] = field(default_factory=list)
    gpu_memory: int | None = None

    def run(
        self, steps: int, lead: int = 0, study: str | None = None, is_skipping: bool = False
    ) -> TurnTaken:
        stride = self.clock.stride
        answer = self.process.ask(Turn(steps * stride, lead * stride, study, is_skipping))
        if not isinstance(answer, TurnTaken):
            raise NoMoreSteps
        if not self.turns:
            self.gpu_memory = self.process.gpu_memory()
        return answer


def start_players(
    stack: contextlib.ExitStack, runner: Runner, contenders: Sequence[Contender], schedule: Schedule
) -> list[Player]:
    """Launch the programs, and bring them through their warm-up. Raises NoMoreSteps."""
    players = []
    for each in contenders:
        # A side that waits for a lock that the other holds must be found out soon.
        silence = 3 * each.rehearsal.seconds if len(contenders) > 1 else float("inf")
        launch = runner.launch(each.rehearsal.program, each.task(schedule.skip), silence)
        players.append(Player(stack.enter_context(launch), each.clock))
    if not all(isinstance(each, Ready) for each in answers([it.process for it in players])):
        raise NoMoreSteps
    if contenders[0].clock.name != WHOLE_RUN:
        _warm_up(players, schedule)
    return players


def _warm_up(players: Sequence[Player], schedule: Schedule) -> None:
    """The first step builds graphs and tunes cuDNN, so it is timed apart and never counted."""
    paces = []
    for player in players:
        if schedule.skip:
            player.run(schedule.skip, is_skipping=True)
        player.first_step = pace = player.run(1, is_skipping=True).seconds
        if schedule.warm_up:
            pace = player.run(schedule.warm_up).seconds / schedule.warm_up
        paces.append(pace)
    if not schedule.steps:
        schedule.settle(paces)


class Stopwatch:
    def __init__(self, runner: Runner, old: Rehearsal, new: Rehearsal, pacing: Pacing) -> None:
        self._runner = runner
        self._contenders = [Contender(old, pacing.old), Contender(new, pacing.new)]
        self.schedule = plan(self._contenders, pacing.skip, runner.budget)
        self.launches: list[tuple[Player, Player]] = []
        self._start_up = 0.0

    def run(self, label: str, gives_up: GivesUp) -> Estimate | None:
        """Launch until the verdict is clear or the budget ends. None if no turn ever ended."""
        spent, timed, current = 0.0, 0.0, None
        for attempt in itertools.count(1):
            so_far = f", {current.speedup:.2f}x so far" if current else ""
            self._runner.progress(f"{label}: timing launch {attempt}{so_far}")
            began, self._start_up = time.monotonic(), 0.0
            players = self._runner.together_or_in_sequence(self._launch)
            cost = time.monotonic() - began
            spent += cost - (self._start_up if attempt <= FEWEST_LAUNCHES else 0)
            timed += cost - self._start_up
            if players:
                self.launches.append(players)
                current = estimate([_pairs(*launch) for launch in self.launches])
            elif attempt > len(self.launches) + 1:
                break
            else:  # it ends soon after the rehearsal did
                seen = min(clock.steps_seen(rehearsal) for rehearsal, clock in self._contenders)
                available = min(seen - self.schedule.skip, self.schedule.available / 2)
                self.schedule.available, self.schedule.steps = available, 0
                self.schedule.warm_up = min(self.schedule.warm_up, int(available / 5))
                self.launches.clear()
                continue
            next_cost = cost - (self._start_up if attempt < FEWEST_LAUNCHES else 0)
            budget = self._runner.budget
            is_out_of_time = attempt >= 2 and spent + next_cost / 2 > budget
            if current.is_close_call and timed < budget and spent < 2 * budget:
                is_out_of_time = False  # a close call is not charged for its start-ups
            is_at_limit = self._runner.seconds_left < 1.5 * cost
            if current.is_clear or is_out_of_time or is_at_limit or gives_up(current, spent):
                break
        return current if self.launches else None

    def _launch(self) -> tuple[Player, Player] | None:
        order = [0, 1] if len(self.launches) % 2 == 0 else [1, 0]
        try:
            if self._runner.in_sequence:
                players = self._play(order[:1], None)
                players += self._play(order[1:], len(players[0].turns))
            else:
                players = self._play(order, None)
        except NoMoreSteps:
            return None
        old, new = players[order.index(0)], players[order.index(1)]
        return (old, new) if old.turns and new.turns else None

    def _play(self, order: list[int], turns: int | None) -> list[Player]:
        began = time.monotonic()
        with contextlib.ExitStack() as stack:
            contenders = [self._contenders[side] for side in order]
            players = start_players(stack, self._runner, contenders, self.schedule)
            start_up = time.monotonic() - began
            self._start_up += start_up
            with contextlib.suppress(NoMoreSteps):
                self._take_turns(players, turns, start_up)
        return players

    def _take_turns(self, players: list[Player], turns: int | None, start_up: float) -> None:
        schedule, budget = self.schedule, self._runner.budget
        seconds = max(LAUNCH_SECONDS, budget / LAUNCHES_IN_BUDGET, start_up / 3)
        deadline = time.monotonic() + min(seconds, budget / 4) * len(players) / 2
        for turn in itertools.count(1):
            for player in players if turn % 2 else reversed(players):
                player.turns.append(player.run(schedule.steps, schedule.lead))
            is_due = time.monotonic() > deadline if turns is None else turn >= turns
            if is_due or turn + 1 > schedule.most_turns:
                return

    @property
    def pairs(self) -> int:
        return sum(len(_pairs(*launch)) for launch in self.launches)

    def sides(self, result: Estimate) -> tuple[Side, Side]:
        old_step = result.old_seconds / self.schedule.steps
        samples = samples_per_step(self._contenders, self.schedule.skip, self.schedule.available)
        old, new = (
            describe_side([each[side] for each in self.launches], self.schedule, seconds, samples)
            for side, seconds in enumerate((old_step, old_step / result.speedup))
        )
        return old, new


def _pairs(old: Player, new: Player) -> list[Pair]:
    return [(a.seconds, b.seconds) for a, b in zip(old.turns, new.turns, strict=False)]


def describe_side(
    players: Sequence[Player], schedule: Schedule, step_seconds: float, samples: float | None
) -> Side:
    turns = [turn for player in players for turn in player.turns]
    first_steps = [player.first_step for player in players if player.first_step]
    growths = [g for player in players if (g := _growth(player, schedule)) is not None]
    return Side(
        step_seconds,
        samples_per_second=samples / step_seconds if samples else None,
        first_step_seconds=median(first_steps) if first_steps else None,
        peak_memory=max(turn.peak_memory for turn in turns),
        memory_growth=min(growths, default=None),
        gpu_memory=players[-1].gpu_memory,
        cpu_cores=sum(t.cpu_seconds for t in turns) / sum(t.seconds for t in turns),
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
    return float(late - early) / (2 * third * (schedule.lead + schedule.steps))
