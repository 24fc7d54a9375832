"""Plans the turns of a timed launch: how many steps warm up, and how many make a turn."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mxlint.verify.clocks import Clock
from mxlint.verify.probe.messages import WHOLE_RUN
from mxlint.verify.rehearsal import Rehearsal

TURN_SECONDS = 0.05
SHORTEST_TURN_SECONDS, LONGEST_TURN_SECONDS = 0.01, 0.5
WARM_UP_SECONDS = 0.1
SLOW_STEP_SECONDS = 0.5
FEWEST_TURNS = 5


class Contender(NamedTuple):
    """One of the programs that are timed."""

    rehearsal: Rehearsal
    clock: Clock

    @property
    def steps(self) -> float:
        """In the whole job; infinite if it was not seen to run at full length."""
        return self.clock.steps_seen(self.rehearsal) if self.rehearsal.is_whole else math.inf

    @property
    def pace(self) -> float:
        ticks = self.rehearsal.record.ticks[self.clock.name]
        later = ticks[(len(ticks) - 1) // 2 :]
        return max((later[-1] - later[0]) / max(1, len(later) - 1) * self.clock.stride, 1e-7)

    @property
    def seconds_after_steps(self) -> float:
        """As the rehearsal showed them; 0 where it did not."""
        record, name = self.rehearsal.record, self.clock.name
        ticks = record.ticks.get(name, [])
        is_known = self.rehearsal.is_whole and ticks and len(ticks) == record.counts[name]
        return record.end - ticks[-1] if is_known else 0.0


@dataclass
class Schedule:
    """Step counts that every launch and both sides follow."""

    available: float
    """The steps of a launch."""
    warm_up: int
    steps: int = 0
    """In a turn; 0 until the first warm-up has shown the pace."""

    def settle(self, paces: Sequence[float]) -> None:
        slower, faster = max(paces), min(paces)
        long_enough = min(SHORTEST_TURN_SECONDS / faster, LONGEST_TURN_SECONDS / slower)
        wanted = max(TURN_SECONDS / slower, long_enough)
        room = (self.available - 1 - self.warm_up) / FEWEST_TURNS
        self.steps = max(1, int(min(math.ceil(wanted), room)))

    @property
    def most_turns(self) -> float:
        return max(1, (self.available - 1 - self.warm_up) / self.steps)


def plan(contenders: Sequence[Contender], available: float) -> Schedule:
    if contenders[0].clock.name == WHOLE_RUN:
        return Schedule(1, warm_up=0, steps=1)
    pace = max(each.pace for each in contenders)
    prefetch = max(each.rehearsal.record.prefetch for each in contenders)
    fewest = 2 if pace < SLOW_STEP_SECONDS else 1
    wanted = max(WARM_UP_SECONDS / pace, fewest, min(prefetch, 1 / pace))
    return Schedule(available, warm_up=int(min(wanted, (available - 1) / FEWEST_TURNS)))
