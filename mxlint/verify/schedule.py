"""Plans a timed launch from the rehearsals: where timing begins, and how long a turn is."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mxlint.verify.clocks import Clock
from mxlint.verify.probe.messages import WHOLE_RUN, Cut, TakeTurns
from mxlint.verify.rehearsal import Rehearsal

TURN_SECONDS = 0.05
SHORTEST_TURN_SECONDS = 0.01
WARM_UP_SECONDS = 0.1


class Contender(NamedTuple):
    """One of the programs that are timed."""

    rehearsal: Rehearsal
    clock: Clock

    def cuts_before(self, skip: int) -> dict[str, Cut]:
        """The shortened loops that are over before timing begins. They stay as short."""
        record = self.rehearsal.record
        ticks = record.ticks.get(self.clock.name, [])
        if not skip or not ticks:
            return {}
        begins = ticks[min((skip + 1) * self.clock.stride, len(ticks)) - 1]
        return {
            name: cut
            for name, cut in self.rehearsal.cuts.items()
            if (record.loops[name].first_end or math.inf) < begins and name != self.clock.name
        }

    def task(self, skip: int) -> TakeTurns:
        return TakeTurns(self.clock.name, self.rehearsal.record.process, self.cuts_before(skip))

    def steps_until_end(self, skip: int) -> float:
        """Until the program ends, or comes to a loop that stays short."""
        rehearsal, clock = self
        returns = [
            step
            for name in self.cuts_before(skip)
            for time in rehearsal.record.ticks.get(name, ())
            if (step := clock.step_at(rehearsal, time)) > skip + 1
        ]
        if returns:
            return min(returns) - skip - 1
        is_known = rehearsal.is_finished and len(rehearsal.cuts) == len(self.cuts_before(skip))
        return clock.steps_seen(rehearsal) - skip if is_known else math.inf

    @property
    def pace(self) -> float:
        ticks = self.rehearsal.record.ticks[self.clock.name]
        later = ticks[(len(ticks) - 1) // 2 :]
        return max((later[-1] - later[0]) / max(1, len(later) - 1) * self.clock.stride, 1e-7)

    def cycles(self) -> tuple[int, ...]:
        """Steps in one pass of each loop that repeats the same steps, such as an epoch."""
        rehearsal, clock = self
        record, cycles = rehearsal.record, []
        for name in record.loops.keys() & record.ticks.keys():
            ends = record.ticks[name][:4]
            if any(
                ends[0] < tick < ends[-1]
                for other in filter(self._has_steps, rehearsal.cuts.keys() - {name})
                for tick in record.ticks.get(other, ())[: 4 * rehearsal.cuts[other].passes]
            ):
                continue  # it has more steps than the rehearsal shows
            steps = [clock.step_at(rehearsal, time) for time in ends]
            lengths = [later - earlier for earlier, later in itertools.pairwise(steps)]
            if lengths and min(lengths) > 1 and max(lengths) - min(lengths) <= 1:
                cycles.append(lengths[-1])
        return tuple(cycles)

    def ends_each_cycle(self, skip: int, most_seconds: float) -> bool:
        """Whether the code that first runs after `skip` steps comes between two short epochs."""
        loops, shortened = self.rehearsal.record.loops, self.cuts_before(skip)
        if skip not in self.cycles() or any(map(self._has_steps, shortened)):
            return False
        seconds = sum(
            loops[name].seconds / max(1, loops[name].passes) * (loops[name].lengths[0] or math.inf)
            for name in shortened
        )
        return seconds + skip * self.pace <= most_seconds

    def _has_steps(self, loop: str) -> bool:
        """Whether steps may end in this shortened loop. A validation makes no updates."""
        rehearsal, clock = self
        ticks = rehearsal.record.ticks.get(loop, [])[: rehearsal.cuts[loop].passes]
        return len(ticks) < 2 or clock.step_at(rehearsal, ticks[0]) < clock.step_at(
            rehearsal, ticks[-1]
        )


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
    fewest_steps: int = 0
    """In a turn, so that it takes in the code in question."""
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
        if self.fewest_steps:
            self.steps = math.ceil(self.steps / self.fewest_steps) * self.fewest_steps

    @property
    def most_turns(self) -> float:
        return max(1, (self.available - 1 - self.warm_up) / (self.lead + self.steps))


def plan(contenders: Sequence[Contender], skip: int, budget: float) -> Schedule:
    first = contenders[0]
    if first.clock.name == WHOLE_RUN:
        return Schedule(0, 1, 0, math.inf, warm_up=0, steps=1)
    # No step lies in such code, so only turns of whole epochs, at full length, can time it.
    epoch = skip if skip and first.ends_each_cycle(skip, budget) else 0
    skip -= epoch
    available = min(each.steps_until_end(skip) for each in contenders)
    pace = max(each.pace for each in contenders)
    prefetch = max(each.rehearsal.record.prefetch for each in contenders)
    if first.clock.is_loop and pace > 1:
        prefetch = 0  # such a step spans many batches
    wanted = max(WARM_UP_SECONDS / pace, 2 if pace < 0.5 else 1, min(prefetch, 1 / pace))
    warm_up = int(min(wanted, (available - 1) / 5))
    return Schedule(skip, available, prefetch, budget / 10, warm_up, first.cycles(), epoch)
