"""Times two programs in alternating turns over the same steps, launch after launch."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

from mxlint.verify.clocks import WHOLE_RUN, Clock, Pacing, samples_per_step
from mxlint.verify.process import Message, Process, answers
from mxlint.verify.recording import Recording
from mxlint.verify.results import Side
from mxlint.verify.runner import Runner
from mxlint.verify.statistics import FEWEST_LAUNCHES, Estimate, Pair, estimate

TURN_SECONDS = 0.05
SHORTEST_TURN_SECONDS = 0.01
WARM_UP_SECONDS = 0.1
LAUNCH_SECONDS = 1.5
LAUNCHES_IN_BUDGET = 40
GROWTH_WORTH_NAMING = 2 << 20


class Ended(Exception):
    """The program came to its end before the turn did."""


@dataclass
class Player:
    """One side in one launch."""

    process: Process
    clock: Clock
    first_step: float | None = None
    turns: list[Message] = field(default_factory=list)
    gpu_memory: int | None = None

    def run(self, steps: int, lead: int = 0, study: str | None = None) -> Message:
        stride = self.clock.stride
        answer = self.process.ask({"steps": steps * stride, "lead": lead * stride, "study": study})
        if answer["kind"] != "turn":
            raise Ended
        if not self.turns:
            self.gpu_memory = self.process.gpu_memory()
        return answer


@dataclass
class Schedule:
    """Step counts that every launch and both sides follow."""

    skip: int
    available: float
    """Steps after `skip`; infinite if the program was not seen to end."""
    prefetch: int
    longest_turn: float
    warm_up: int
    cycles: tuple[int, ...] = ()
    """Steps in one pass of each loop around the step, such as an epoch."""
    steps: int = 0
    """In a turn; 0 until the first warm-up has shown the pace."""
    lead: int = 0
    """Untimed steps before a turn, which use up what was prefetched during the pause."""

    def settle(self, paces: Sequence[float]) -> None:
        slower, faster = max(paces), min(paces)
        wanted = max(TURN_SECONDS / slower, min(SHORTEST_TURN_SECONDS / faster, 0.5 / slower))
        room = max(1, min(self.longest_turn / slower, (self.available - 1 - self.warm_up) / 2))
        if self.prefetch:
            self.lead = int(min(self.prefetch + 1, room / 3))
            self.steps = int(min(max(wanted, 4 * self.prefetch), room - self.lead))
        else:
            self.steps = math.ceil(min(wanted, room / 3))
            self.lead = self.steps // 8
        # In whole epochs, what happens once an epoch weighs as much as it does in the program.
        most = min(room - self.lead, self.longest_turn / 2 / slower)
        rounded = [math.ceil(self.steps / cycle) * cycle for cycle in sorted(self.cycles)]
        self.steps = ([self.steps, *(steps for steps in rounded if steps <= most)])[-1]

    @property
    def most_turns(self) -> float:
        return max(1, (self.available - 1 - self.warm_up) / (self.lead + self.steps))


def plan(runner: Runner, pacing: Pacing, sides: Sequence[tuple[Recording, Clock]]) -> Schedule:
    if pacing.old.name == WHOLE_RUN:
        return Schedule(0, 1, 0, math.inf, warm_up=0, steps=1)
    totals = [clock.total(recording) for recording, clock in sides if recording.finished]
    available = min(totals, default=math.inf) - pacing.skip
    pace = max(_recorded_pace(recording, clock) for recording, clock in sides)
    prefetch = max(recording.prefetch for recording, _ in sides)
    if pacing.old.name.startswith("loop:") and pace > 1:
        prefetch = 0  # such a step spans many batches
    wanted = max(WARM_UP_SECONDS / pace, 2 if pace < 0.5 else 1, min(prefetch, 1 / pace))
    warm_up = int(min(wanted, (available - 1) / 5))
    return Schedule(
        pacing.skip, available, prefetch, runner.budget / 10, warm_up, _cycles(*sides[0])
    )


def _cycles(recording: Recording, clock: Clock) -> tuple[int, ...]:
    cycles = []
    for loop in recording.headers:
        ends = [0, *(clock.step_at(recording, time) for time in recording.ticks[loop][:4])]
        lengths = [later - earlier for earlier, later in itertools.pairwise(ends)]
        if min(lengths) > 1 and max(lengths) - min(lengths) <= 1:
            cycles.append(lengths[-1])
    return tuple(cycles)


def _recorded_pace(recording: Recording, clock: Clock) -> float:
    ticks = recording.ticks[clock.name]
    later = ticks[(len(ticks) - 1) // 2 :]
    return max((later[-1] - later[0]) / max(1, len(later) - 1) * clock.stride, 1e-7)


def warm_up(players: Sequence[Player], schedule: Schedule) -> None:
    """The first step builds graphs and tunes cuDNN, so it is timed apart and never counted."""
    if players[0].clock.name == WHOLE_RUN:
        return
    paces = []
    for player in players:
        if schedule.skip:
            player.run(schedule.skip)
        player.first_step = pace = player.run(1)["seconds"]
        if schedule.warm_up:
            pace = player.run(schedule.warm_up)["seconds"] / schedule.warm_up
        paces.append(pace)
    if not schedule.steps:
        schedule.settle(paces)


class Timing:
    def __init__(self, runner: Runner, old: Recording, new: Recording, pacing: Pacing) -> None:
        self._runner, self._pacing = runner, pacing
        self._sides = ((old, pacing.old), (new, pacing.new))
        self.schedule = plan(runner, pacing, self._sides)
        self.launches: list[tuple[Player, Player]] = []
        self._start_up = 0.0

    def run(self, label: str, most_launches: float = math.inf) -> Estimate | None:
        """Launch until the verdict is clear or the budget ends. None if no turn ever ended."""
        spent, timed, current = 0.0, 0.0, None
        for attempt in itertools.count(1):
            so_far = f", {current.speedup:.2f}x so far" if current else ""
            self._runner.progress(f"{label}: timing launch {attempt}{so_far}")
            began, self._start_up = time.monotonic(), 0.0
            old, new = self._runner.within_memory(self._launch)
            cost = time.monotonic() - began
            spent += cost - (self._start_up if attempt <= FEWEST_LAUNCHES else 0)
            timed += cost - self._start_up
            if old.turns and new.turns:
                self.launches.append((old, new))
                current = estimate([_pairs(*launch) for launch in self.launches])
            elif attempt > len(self.launches) + 1:
                break
            else:  # it ends soon after the recording did
                seen = min(clock.steps_seen(recording) for recording, clock in self._sides)
                self.schedule.available, self.schedule.steps = seen - self.schedule.skip, 0
                self.schedule.warm_up = min(self.schedule.warm_up, int(self.schedule.available / 5))
                self.launches.clear()
                continue
            next_cost = cost - (self._start_up if attempt < FEWEST_LAUNCHES else 0)
            budget = self._runner.budget
            is_out_of_time = attempt >= 2 and spent + next_cost / 2 > budget
            if current.is_close_call and timed < budget and spent < 2 * budget:
                is_out_of_time = False  # a close call is not charged for its start-ups
            if current.is_clear or is_out_of_time or attempt >= most_launches:
                break
        return current if self.launches else None

    def _launch(self) -> tuple[Player, Player]:
        order = [0, 1] if len(self.launches) % 2 == 0 else [1, 0]
        if self._runner.in_sequence:
            players = self._play(order[:1], None)
            players += self._play(order[1:], len(players[0].turns))
        else:
            players = self._play(order, None)
        return players[order.index(0)], players[order.index(1)]

    def _play(self, order: list[int], turns: int | None) -> list[Player]:
        began = time.monotonic()
        with contextlib.ExitStack() as stack:
            players = []
            for recording, clock in (self._sides[side] for side in order):
                started = self._runner.launch(recording.request.program, {"clock": clock.name})
                players.append(Player(stack.enter_context(started), clock))
            greetings = answers([player.process for player in players])
            if all(greeting["kind"] == "ready" for greeting in greetings):
                with contextlib.suppress(Ended):
                    warm_up(players, self.schedule)
                    start_up = time.monotonic() - began
                    self._start_up += start_up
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
        old, new = (
            describe_side(
                [launch[side] for launch in self.launches],
                self.schedule,
                seconds,
                samples_per_step(self._sides[side][0], self._pacing, self._sides[side][1]),
            )
            for side, seconds in enumerate((old_step, old_step / result.speedup))
        )
        return old, new


def _pairs(old: Player, new: Player) -> list[Pair]:
    return [(a["seconds"], b["seconds"]) for a, b in zip(old.turns, new.turns, strict=False)]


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
        peak_memory=max(turn["peak_memory"] for turn in turns),
        memory_growth=min(growths, default=None),
        gpu_memory=players[-1].gpu_memory,
        cpu_cores=sum(t["cpu_seconds"] for t in turns) / sum(t["seconds"] for t in turns),
    )


def _growth(player: Player, schedule: Schedule) -> float | None:
    """Bytes a step, if memory rose in both later thirds of the launch: pools fill in the first."""
    memory = [turn["memory"] for turn in player.turns]
    third = (len(memory) - 1) // 3
    if not third:
        return None
    early, middle, late = memory[-1 - 2 * third], memory[-1 - third], memory[-1]
    if min(middle - early, late - middle) < GROWTH_WORTH_NAMING / 2:
        return 0.0
    return float(late - early) / (2 * third * (schedule.lead + schedule.steps))
