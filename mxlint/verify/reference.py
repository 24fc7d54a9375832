"""The program that others are compared with: its rehearsal, and how it varies by itself."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from mxlint.verify.clocks import Clock, choose_pacing
from mxlint.verify.cuts import CutPlan, checked_plan, first_plan, projected_seconds
from mxlint.verify.equality import Judgement, judge
from mxlint.verify.probe.messages import WHOLE_RUN, Cut, Rehearse
from mxlint.verify.process import ProgramFailed
from mxlint.verify.programs import UserProgram
from mxlint.verify.rehearsal import FailedAfterCuts, Rehearsal, rehearse
from mxlint.verify.results import VerifyError
from mxlint.verify.runner import Runner
from mxlint.verify.sources import match_loops

SHORTEST_ALLOWANCE, SHORTEST_DEADLINE = 0.5, 10.0


@dataclass(frozen=True)
class Proof:
    """Two rehearsals that were cut alike, and whether their results are the same."""

    old: Rehearsal
    new: Rehearsal
    plan: CutPlan
    judgement: Judgement


class Reference:
    def __init__(self, runner: Runner, rehearsal: Rehearsal) -> None:
        self._runner, self.rehearsal = runner, rehearsal
        self._by_cuts = {_key(rehearsal.cuts): rehearsal}
        self._twins: dict[tuple[Rehearsal, int], Rehearsal | None] = {}

    @classmethod
    def of(cls, runner: Runner, program: UserProgram) -> Reference:
        """Rehearse `program`, finding its long loops on the way. Raises VerifyError."""
        runner.progress(f"rehearsing {program.name}")
        task = Rehearse({}, _deadline(runner), _allowance(runner))
        while True:
            try:
                [rehearsal] = rehearse(runner, program, [task])
                break
            except FailedAfterCuts as failed:
                # It may need every pass of some loop. Each retry cuts less.
                if task.may_skip:
                    task = task._replace(may_skip=False)
                elif task.uncut:
                    task = task._replace(allowance=0)
                else:
                    task = task._replace(uncut=failed.loops[-1:])
            except ProgramFailed as failed:
                raise original_failed(failed) from None
        if rehearsal.versions is None:
            raise VerifyError(f"{program.name} ended without importing MXNet")
        return cls(runner, rehearsal)

    @property
    def program(self) -> UserProgram:
        return self.rehearsal.program

    def prove(self, program: UserProgram) -> Proof:
        """Raises ProgramFailed if `program` fails."""
        proof = self._prove(program)
        old, new = proof.old.stop, proof.new.stop
        # A failure that only follows a refusal is excused if the old program has it too.
        if new and not new.is_certain and not (old and old.failure.source == new.failure.source):
            raise ProgramFailed(program, new.failure)
        return proof

    def _prove(self, program: UserProgram) -> Proof:
        first = self.rehearsal
        matches = match_loops(first.program, program, first.cuts)
        task = self._task(first, first_plan(first, matches).new)
        if not all(name in matches and matches[name].is_exact for name in first.cuts):
            task = task._replace(allowance=_allowance(self._runner), may_skip=False)
        try:
            [new] = rehearse(self._runner, program, [task])
        except FailedAfterCuts:
            [new] = rehearse(self._runner, program, [task._replace(allowance=0)])
        proof = self._follow(checked_plan(first, new, matches), new)
        loops = proof.old.record.loops
        ends = [loops[name].first_end or math.inf for name in proof.plan.guessed if name in loops]
        # A difference that shows only after a guessed cut may come from the guess.
        if min(ends, default=math.inf) < proof.judgement.difference_time < math.inf:
            plain = self._follow(proof.plan.without_guesses(), proof.new)
            if plain.judgement.difference or (plain.old.is_finished and plain.new.is_finished):
                return plain
            return Proof(
                plain.old, plain.new, plain.plan, plain.judgement.in_doubt(proof.judgement)
            )
        return proof

    def _follow(self, plan: CutPlan, new: Rehearsal) -> Proof:
        """Rehearse again whichever side was not cut as `plan` says."""
        old = self._cut_like(plan.old)
        if old is None:
            plan = CutPlan(unequal_lengths=plan.unequal_lengths)
            old = self._cut_like({})
        if old is None:
            raise VerifyError(f"{self.program.name} fails when its loops run at full length")
        if not new.cuts.items() <= plan.new.items() <= new.task.cuts.items():
            [new] = rehearse(self._runner, new.program, [self._task(old, plan.new)])
        pacing = choose_pacing(old, new)
        clock = pacing.old if pacing else Clock(WHOLE_RUN)
        judgement = judge(old, new, plan, clock, lambda seeds: self._twins_of(old, seeds))
        return Proof(old, new, plan, judgement)

    def _cut_like(self, cuts: Mapping[str, Cut]) -> Rehearsal | None:
        if _key(cuts) not in self._by_cuts:
            deadline = _deadline(self._runner)
            if projected_seconds(self.rehearsal, cuts) > 1.5 * deadline:
                deadline /= 5  # the end is out of reach
            try:
                tasks = [Rehearse(dict(cuts), deadline)]
                [self._by_cuts[_key(cuts)]] = rehearse(self._runner, self.program, tasks)
            except ProgramFailed:
                return None
        return self._by_cuts[_key(cuts)]

    def _task(self, old: Rehearsal, cuts: Mapping[str, Cut]) -> Rehearse:
        """Go as far as `old` did."""
        if old.is_finished:
            return Rehearse(dict(cuts), max(_deadline(self._runner), 3 * old.seconds))
        enough = [old.samples, old.updates, len(old.record.printed)]
        return Rehearse(dict(cuts), old.task.deadline, enough=enough)

    def _twins_of(self, old: Rehearsal, jitter_seeds: list[int]) -> list[Rehearsal]:
        """Further runs of `old`, which differ from it only in what a result must not rest on."""
        missing = [seed for seed in jitter_seeds if (old, seed) not in self._twins]
        if missing:
            self._runner.progress(f"learning how {self.program.name} varies by itself")
            task = self._task(old, old.cuts)._replace(has_fast_clock=True)
            self._twins.update(dict.fromkeys((old, seed) for seed in missing))
            tasks = [task._replace(jitter_seed=seed) for seed in missing]
            try:
                for twin in rehearse(self._runner, self.program, tasks):
                    self._twins[old, twin.task.jitter_seed] = twin
            except ProgramFailed:
                pass  # with nothing known of its noise, every difference counts
        return list(filter(None, (self._twins[old, seed] for seed in jitter_seeds)))


def _key(cuts: Mapping[str, Cut]) -> frozenset[tuple[str, Cut]]:
    return frozenset(cuts.items())


def _allowance(runner: Runner) -> float:
    return max(SHORTEST_ALLOWANCE, runner.budget / 25)


def _deadline(runner: Runner) -> float:
    return max(SHORTEST_DEADLINE, runner.budget)


def original_failed(failed: ProgramFailed) -> VerifyError:
    failure = failed.failure
    place = f" at {failure.path}:{failure.line}" if failure.path else ""
    return VerifyError(
        f"{failed.program.name} fails as it is{place}: {failure.message}{failed.details()}"
    )
