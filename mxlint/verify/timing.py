"""Times the whole jobs of two programs, launch after launch, until the verdict is clear."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Callable, Mapping
from statistics import median

from mxlint.verify.clocks import Pacing, samples_per_step
from mxlint.verify.launches import Course, Launch
from mxlint.verify.players import describe_side
from mxlint.verify.process import ProgramFailed
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.results import Result
from mxlint.verify.runner import Runner
from mxlint.verify.statistics import FEWEST_LAUNCHES, Estimate, estimate

NEGLIGIBLE_START_UP = 0.03
"""Of the job. Start-ups this short may run at the same time, although that slows them."""
LAUNCHES_FOR_A_LARGE_DIFFERENCE = 5
"""Timed whatever the budget. On a busy machine, fewer may not prove even a job that doubles."""

GivesUp = Callable[[Estimate, float], bool]
"""Whether to stop before the verdict is clear, given the estimate and the seconds spent."""


class Stopwatch:
    def __init__(
        self,
        runner: Runner,
        old: Rehearsal,
        new: Rehearsal,
        pacing: Pacing,
        partners: Mapping[str, str],
    ) -> None:
        """`partners` gives the new program's loop for each cut loop of the old."""
        self._runner = runner
        self._courses = (
            Course(runner, (old, new), pacing, partners, cuts_further)
            for cuts_further in (True, False)
        )
        self._course = next(self._courses)
        self._launches: list[Launch] = []

    def run(self, label: str, gives_up: GivesUp) -> Estimate | None:
        """The speed-up of the whole job. None if the programs cannot be timed."""
        spent, timed, current = 0.0, 0.0, None
        for attempt in itertools.count(1):
            so_far = f", {current.speedup:.2f}x so far" if current else ""
            self._runner.progress(f"{label}: timing launch {attempt}{so_far}")
            began = time.monotonic()
            if not (launch := self._launch()):
                break
            self._launches.append(launch)
            current = estimate([each.job_pairs for each in self._launches])
            cost, start_up = time.monotonic() - began, self._course.start_up
            spent += cost - (start_up if attempt <= FEWEST_LAUNCHES else 0)
            timed += cost - start_up
            next_cost = cost - (start_up if attempt < FEWEST_LAUNCHES else 0)
            budget = self._runner.budget
            is_out_of_time = attempt >= 2 and spent + next_cost / 2 > budget
            if current.is_close_call and timed < budget and spent < 2 * budget:
                is_out_of_time = False  # a close call is not charged for its start-ups
            if current.is_large_but_unproven and attempt < LAUNCHES_FOR_A_LARGE_DIFFERENCE:
                is_out_of_time = False
            is_at_limit = self._runner.seconds_left < 1.5 * cost
            if current.is_clear or is_out_of_time or is_at_limit or gives_up(current, spent):
                break
        return current

    def _launch(self) -> Launch | None:
        """A program that fails or ends early with so few passes gets those of its rehearsal."""
        try:
            launch = self._launch_once()
        except ProgramFailed:
            if not self._cut_less():
                raise
            return self._launch_once()
        return launch or (self._launch_once() if self._cut_less() else None)

    def _cut_less(self) -> bool:
        other = None if self._launches else next(self._courses, None)
        self._course = other or self._course
        return other is not None

    def _launch_once(self) -> Launch | None:
        order = (1, 0) if len(self._launches) % 2 else (0, 1)
        at_once = bool(self._launches) and all(
            side.player.start_up < NEGLIGIBLE_START_UP * sum(side.parts)
            for side in self._launches[0]
        )
        return self._runner.together_or_in_sequence(lambda: self._course.launch(order, at_once))

    def with_figures(self, result: Result, job: Estimate) -> Result:
        launches, schedule = self._launches, self._course.schedule
        step = estimate([each.step_pairs for each in launches])
        old_step = step.old_seconds / (schedule.steps if launches[0].old.player.turns else 1)
        steps = 1 + schedule.warm_up + len(launches[0].step_pairs) * schedule.steps
        samples = samples_per_step(self._course.contenders, steps)
        has_end = all(side.has_end for side in launches[0])
        jobs = [median(each[side].least_seconds for each in launches) for side in (0, 1)]
        if has_end:
            jobs[1] = jobs[0] / job.speedup
        old, new = (
            dataclasses.replace(
                describe_side([each[side].player for each in launches], schedule, seconds, samples),
                job_seconds=jobs[side],
            )
            for side, seconds in enumerate((old_step, old_step / step.speedup))
        )
        return dataclasses.replace(
            result,
            speedup=job.speedup,
            interval=job.interval(),
            step_speedup=step.speedup,
            step_interval=step.interval(),
            has_known_end=has_end,
            old=old,
            new=new,
            launches=job.launches,
            pairs=sum(len(each.job_pairs) for each in launches),
        )
