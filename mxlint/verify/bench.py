"""Measures other programs against one original, which is recorded only once."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence

from mxlint.verify.clocks import ENOUGH_STEPS, WHOLE_RUN, Activity, Clock, Pacing, choose_pacing
from mxlint.verify.equality import Judgement, judge
from mxlint.verify.process import ProgramFailed
from mxlint.verify.programs import Statement, shown
from mxlint.verify.recording import Recording, Request, record
from mxlint.verify.results import Result, VerifyError
from mxlint.verify.runner import Runner
from mxlint.verify.statistics import NO_GAIN, Estimate
from mxlint.verify.timing import Timing


class Bench:
    def __init__(self, runner: Runner, original: Request) -> None:
        self._runner, self._request = runner, original
        self._originals: list[Recording] = []
        self.last_new: Recording | None = None

    @property
    def original(self) -> Recording:
        if not self._originals:
            self._runner.progress(f"running {self._request.program.name}")
            self._record([])
        return self._originals[0]

    def measure(
        self,
        blank: Result,
        new: Request,
        statements: Sequence[Statement] = (),
        changes_draws: bool = False,
    ) -> Result:
        """Fill in `blank`. `statements` are the original's, of which one must run."""
        label = ", ".join(blank.codes) or blank.title
        try:
            if self._originals and statements and self._reached(statements) is None:
                return self._never_ran(blank, "its code was never reached", self.original)
            self._runner.progress(f"{label}: comparing results")
            return self._measure(blank, label, self._record([new])[0], statements, changes_draws)
        except ProgramFailed as failed:
            if failed.program is not new.program:
                raise original_failed(failed) from None
            reason = f"the new program fails: {failed.failure.message}"
            return dataclasses.replace(
                blank, verdict="broke", reason=reason, failure=failed.failure
            )

    def _record(self, others: list[Request]) -> list[Recording]:
        """The original runs twice, to learn what varies by itself."""
        originals = [] if self._originals else [self._request] * 2
        try:
            for recording in record(self._runner, [*originals, *others]):
                if recording.request is self._request:
                    self._originals.append(recording)
                else:
                    self.last_new = recording
        except ProgramFailed as failed:
            if failed.program is self._request.program:
                raise original_failed(failed) from None
            raise
        if not self._originals[0].environment:
            raise VerifyError(f"{self._request.program.name} ended without importing MXNet")
        return [self.last_new] if others and self.last_new else []

    def _reached(self, statements: Sequence[Statement]) -> float | None:
        times = [self.original.time_reached(statement) for statement in statements]
        return max((time for time in times if time is not None), default=None)

    def _activity(self, new: Recording, statements: Sequence[Statement]) -> Activity | None:
        if new.uses:
            return Activity(new, *new.uses)
        reached = self._reached(statements)
        return None if reached is None else Activity(self.original, reached)

    def _catch_up(self, new: Recording, statements: Sequence[Statement]) -> Recording:
        """Record again whichever side stopped too early to be compared with the other."""
        old, activity = self.original, self._activity(new, statements)
        begins = activity.recording.model_steps(activity.first) if activity else 0
        begins = max([begins, *(new.model_steps(time) for _, time in new.reached)])
        needed = begins + ENOUGH_STEPS if begins > 1 else 0

        def longer(mine: Recording, other: Recording) -> Request | None:
            if mine.finished or mine.request.to_the_end:
                return None
            seen = mine.model_steps(math.inf)
            may_end = other.finished and seen <= other.model_steps(math.inf) + ENOUGH_STEPS
            if may_end or seen < needed:
                return dataclasses.replace(mine.request, steps=needed, to_the_end=may_end)
            return None

        if request := longer(old, new):
            self._request, self._originals = request, []
        again = longer(new, old)
        return next(iter(self._record([again] if again else [])), new)

    def _measure(
        self,
        blank: Result,
        label: str,
        new: Recording,
        statements: Sequence[Statement],
        changes_draws: bool,
    ) -> Result:
        if statements and self._reached(statements) is None:
            return self._never_ran(blank, "its code was never reached", self.original)
        if not new.uses and (new.adopted or new.request.awaits_use):
            return self._never_ran(blank, "the net or loader that it changes never ran", new)
        new = self._catch_up(new, statements)
        old, twin = self._originals
        activity = self._activity(new, statements)
        pacing = choose_pacing(old, new, activity)
        whole = Pacing(Clock(WHOLE_RUN), Clock(WHOLE_RUN))
        judgement = judge(old, twin, new, pacing or choose_pacing(old, new) or whole)
        result = dataclasses.replace(
            blank,
            equality=judgement.equality,
            notes=(*blank.notes, *judgement.notes, *_untried(new)),
        )
        difference = judgement.equality.difference
        estimate = None
        if pacing:
            timing = Timing(self._runner, old, new, pacing)
            estimate = timing.run(label, 1 if difference and not changes_draws else math.inf)
            if estimate:
                result = _with_timing(result, timing, estimate, pacing)
        if difference:
            reason = f"{difference.what} differs at step {difference.step}"
            if changes_draws:
                reason = "the random draws differ, as this fix intends, so results cannot be equal"
            return dataclasses.replace(result, verdict="changed", reason=reason)
        if estimate is None:
            reason = "no repeated step that is the same work in both programs was found"
            if not (old.operators and new.operators):
                reason = "no net or MXNet operator ever ran"
            elif activity and choose_pacing(old, new):
                reason = "the code that it changes does not run in the program's steps"
            return dataclasses.replace(result, verdict="not-measured", reason=reason)
        return _with_verdict(result, estimate, judgement)

    @staticmethod
    def _never_ran(blank: Result, reason: str, recording: Recording) -> Result:
        if not recording.finished:
            steps = recording.model_steps(math.inf)
            reason += f" in the first {steps} steps; a larger --budget looks further"
        return dataclasses.replace(blank, verdict="not-measured", reason=reason)


def _untried(new: Recording) -> Iterator[str]:
    missed = [each for each in new.request.watched if new.time_reached(each) is None]
    if missed:
        places = ", ".join(f"{shown(each.path)}:{each.first_line}" for each in missed[:5])
        yield f"These lines of the fixed code did not run in the steps compared: {places}."


def _with_timing(result: Result, timing: Timing, estimate: Estimate, pacing: Pacing) -> Result:
    old, new = timing.sides(estimate)
    start = f"Timing begins at step {pacing.skip + 1}, where the changed code first runs."
    notes = filter(None, (pacing.describe(), start if pacing.skip else None))
    return dataclasses.replace(
        result,
        speedup=estimate.speedup,
        interval=estimate.interval(),
        old=old,
        new=new,
        launches=estimate.launches,
        pairs=timing.pairs,
        notes=(*result.notes, *notes),
    )


def _with_verdict(result: Result, estimate: Estimate, judgement: Judgement) -> Result:
    verdict, launches = estimate.verdict, estimate.launches
    if not judgement.is_known:
        verdict = "inconclusive"
        reason = "the programs give no steady result to compare, so only their speed is known"
    elif verdict == "no-gain":
        reason = f"same results, and the same speed within {NO_GAIN:.0%}"
    elif verdict == "inconclusive":
        reason = "same results, but the budget ran out before the launches agreed on a gain"
    else:
        reason = f"same results, and {launches} launches agree"
    return dataclasses.replace(result, verdict=verdict, reason=reason)


def original_failed(failed: ProgramFailed) -> VerifyError:
    failure = failed.failure
    place = f" at {failure.path}:{failure.line}" if failure.path else ""
    return VerifyError(
        f"{failed.program.name} fails as it is{place}: {failure.message}{failed.details()}"
    )
