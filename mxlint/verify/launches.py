"""One timed launch: two programs run their shortened jobs in alternating turns."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mxlint.verify.clocks import Pacing
from mxlint.verify.lengths import Counts, count_passes, read_timeline
from mxlint.verify.players import NoMoreSteps, Player, start_players, warm_up
from mxlint.verify.probe.messages import WHOLE_RUN, ShortRun, TakeTurns
from mxlint.verify.projection import ENDLESS, Stretch, Window, has_end, projected, stretches_of
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.runner import Runner
from mxlint.verify.schedule import Contender, plan
from mxlint.verify.shortening import loops_to_cut, shorten
from mxlint.verify.statistics import Pair

SIDE_SECONDS = 1.0
"""About how long the old program's steps run in one launch."""
SIDES_IN_BUDGET = 60
LONGEST_UNCUT = 5
"""Times that. A longer job with no loop to cut is stopped, and projected from its steps."""
LONGEST_LOOP_SHARE = 0.1
"""Of the budget."""


class Played(NamedTuple):
    """One side's part in a launch that is over."""

    player: Player
    parts: list[float]
    """The seconds of the whole job that each of its windows stands for."""
    least_seconds: float
    """The whole job, with a loop that has no known end counted as far as it was seen."""
    has_end: bool
    first_cut: float
    """When a loop was first cut after the warm-up."""


class Launch(NamedTuple):
    old: Played
    new: Played

    @property
    def job_pairs(self) -> list[Pair]:
        """Where one side needed more turns, they belong to the last pair."""
        last = min(len(side.parts) for side in self) - 1
        old, new = ([*side.parts[:last], sum(side.parts[last:])] for side in self)
        return list(zip(old, new, strict=True))

    @property
    def step_pairs(self) -> list[Pair]:
        """After a cut, validation and the like come round sooner than in the real job."""
        turns = list(zip(self.old.player.turns, self.new.player.turns, strict=False))
        usual = [(old, new) for old, new in turns if old.ended <= self.old.first_cut] or turns
        first_steps = self.old.player.first_step, self.new.player.first_step
        if not usual and first_steps[0] and first_steps[1]:
            usual = [(first_steps[0], first_steps[1])]
        return [(old.seconds, new.seconds) for old, new in usual]


@dataclass
class _Side:
    contender: Contender
    task: TakeTurns
    counts: Counts


class Course:
    """What every launch of two programs does. `partners` pairs their cut loops."""

    def __init__(
        self,
        runner: Runner,
        rehearsals: tuple[Rehearsal, Rehearsal],
        pacing: Pacing,
        partners: Mapping[str, str],
        cuts_further: bool,
    ) -> None:
        """Without `cuts_further`, loops run at least as far as they did in the rehearsals."""
        old, new = rehearsals
        self._runner = runner
        self._seconds = max(SIDE_SECONDS, runner.budget / SIDES_IN_BUDGET)
        self.contenders = [Contender(old, pacing.old), Contender(new, pacing.new)]
        work = max(each.record.end - each.work_began for each in rehearsals)
        loops = loops_to_cut(old, new, partners, 2 * self._seconds if cuts_further else math.inf)
        share = min(1.0, self._seconds / max(work, 1e-9)) if loops and cuts_further else 1.0
        is_short = old.is_whole and new.is_whole and work < LONGEST_UNCUT * self._seconds
        self._to_the_end = bool(loops) or is_short or pacing.old.name == WHOLE_RUN
        shortenings = shorten(old, new, loops, share, LONGEST_LOOP_SHARE * runner.budget)
        counts = count_passes(runner, old, new, loops)
        # The weights may decide how much work a step is, as with the boxes that a detector finds.
        draw_alike = old.record.seeded_draws == new.record.seeded_draws != 0
        self._sides = []
        for each, (cuts, warm_ups), count in zip(self.contenders, shortenings, counts, strict=True):
            process = each.rehearsal.record.process
            task = TakeTurns(
                each.clock.name,
                process,
                cuts,
                warm_ups,
                self._to_the_end,
                keeps_own_weights=draw_alike,
            )
            self._sides.append(_Side(each, task, count))
        seen = min(each.clock.steps_seen(each.rehearsal) for each in self.contenders)
        steps = min(each.steps for each in self.contenders)
        self.schedule = plan(self.contenders, max(2, seen * share) if loops else steps)
        self.start_up = 0.0
        """The seconds that the last launch took to reach its first steps."""

    def launch(self, order: Sequence[int], starts_at_once: bool) -> Launch | None:
        """`order` says which side goes first. None if a program ended before its steps."""
        self.start_up = 0.0
        try:
            if self._runner.in_sequence:
                played = self._play(order[:1], None, False)
                played += self._play(order[1:], len(played[0].player.turns), False)
            else:
                played = self._play(order, None, starts_at_once)
        except NoMoreSteps:
            return None
        launch = Launch(played[order.index(0)], played[order.index(1)])
        return launch if launch.step_pairs else None

    def _play(self, order: Sequence[int], turns: int | None, at_once: bool) -> list[Played]:
        sides, began = [self._sides[index] for index in order], time.monotonic()
        with contextlib.ExitStack() as stack:
            tasks = [(side.contender, side.task) for side in sides]
            players = start_players(stack, self._runner, tasks, at_once)
            warm_up(players, self.schedule)
            self.start_up += time.monotonic() - began
            if self._to_the_end:
                self._take_all_turns(players)
                return list(map(_whole_job, players, sides))
            with contextlib.suppress(NoMoreSteps):
                self._take_some_turns(players, turns)
            return list(map(self._job_from_steps, players))

    def _take_all_turns(self, players: list[Player]) -> None:
        for turn in itertools.count():
            running = [player for player in players if not player.has_ended]
            if not running:
                return
            for player in reversed(running) if turn % 2 else running:
                with contextlib.suppress(NoMoreSteps):
                    player.turns.append(player.run(self.schedule.steps))

    def _take_some_turns(self, players: list[Player], turns: int | None) -> None:
        deadline = time.monotonic() + self._seconds * len(players)
        for turn in itertools.count(1):
            for player in players if turn % 2 else reversed(players):
                player.turns.append(player.run(self.schedule.steps))
            is_due = time.monotonic() > deadline if turns is None else turn >= turns
            if is_due or turn + 1 > self.schedule.most_turns:
                return

    def _job_from_steps(self, player: Player) -> Played:
        """The turns stand for all further steps, and the rehearsal for what follows them."""
        if not player.turns:
            raise NoMoreSteps
        schedule, contender = self.schedule, player.contender
        timed = Window(player.turns[0].ended - player.turns[0].seconds, player.turns[-1].ended)
        windows = [each for each in player.windows if each.ended <= timed.ended]
        is_known = all(math.isfinite(each.steps) for each in self.contenders)
        steps = min(each.clock.steps_seen(each.rehearsal) for each in self.contenders)
        weight = max(1, (steps - 1 - schedule.warm_up) / (len(player.turns) * schedule.steps))
        least, parts = (
            [projected(each, [Stretch(timed, weight * beyond)]) for each in windows]
            for beyond in (1, 1 if is_known else ENDLESS)
        )
        parts[0] += contender.seconds_after_steps
        return Played(player, parts, sum(least) + contender.seconds_after_steps, is_known, math.inf)


def _whole_job(player: Player, side: _Side) -> Played:
    events = read_timeline(player.process.scratch)
    least, parts = (
        [projected(each, stretches) for each in player.windows]
        for stretches in (stretches_of(events, side.counts, beyond) for beyond in (1, ENDLESS))
    )
    steps_began = player.windows[0].ended
    cuts = [e.sample_ended for e in events if isinstance(e, ShortRun)]
    first_cut = min((time for time in cuts if time > steps_began), default=math.inf)
    return Played(player, parts, sum(least), has_end(events, side.counts), first_cut)
