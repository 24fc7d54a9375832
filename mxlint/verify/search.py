"""Tries fixes, the most promising first, each on top of those that have already gained."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from mxlint.findings import Fix
from mxlint.verify import tuning
from mxlint.verify.assumptions import with_assumptions
from mxlint.verify.breakdown import Breakdown, study
from mxlint.verify.editions import Candidate, Edition, Editor, Key, Unfixable, together
from mxlint.verify.reference import Reference
from mxlint.verify.results import Result
from mxlint.verify.runner import Runner
from mxlint.verify.statistics import Estimate
from mxlint.verify.trial import Outcome, Proposal, run_trial
from mxlint.verify.tunables import change_numbers

NEGLIGIBLE_SHARE, MOSTLY = 0.01, 0.5
WORTH_A_RETRY = 1.5
"""After the program has become this much faster, a fix that gained nothing may matter."""
_IDLE, _HARMFUL = ("no-gain", "inconclusive"), ("broke", "changed")


@dataclass
class Attempt:
    candidate: Candidate
    result: Result
    speed: float
    """Of the edition that it was tried on, against the user's program."""
    count: int = 1


@dataclass(frozen=True)
class Gain:
    """An accepted candidate, and the edition that holds it and all earlier ones."""

    attempt: Attempt
    edition: Edition
    reference: Reference


class Search:
    """Its state is whole after each trial, so a run that is cut off still has its best so far."""

    def __init__(
        self,
        runner: Runner,
        editor: Editor,
        original: Reference,
        *,
        tunes: bool,
        unsafe_fixes: bool,
    ) -> None:
        """With `tunes`, oneDNN fusion and the number of threads are tried too.

        With `unsafe_fixes`, a fix is accepted even if it has open assumptions.
        """
        self._tunes, self._unsafe_fixes = tunes, unsafe_fixes
        self._runner, self._editor, self._original = runner, editor, original
        self.gains: list[Gain] = []
        self.attempts: dict[frozenset[Key], Attempt] = {}
        self.breakdown = Breakdown()
        """Of the user's own program."""
        self.combined: Result | None = None
        self.notes: list[str] = []
        self.is_out_of_time = False
        self._studied: tuple[float, Edition, Breakdown] = 1.0, editor.original, self.breakdown
        self._tried_together: set[tuple[frozenset[Key], int]] = set()
        self._longest_trial = 0.0

    @property
    def best(self) -> Edition:
        return self.gains[-1].edition if self.gains else self._editor.original

    @property
    def reference(self) -> Reference:
        return self.gains[-1].reference if self.gains else self._original

    @property
    def speed(self) -> float:
        return math.prod(gain.attempt.result.speedup or 1 for gain in self.gains)

    def run(self) -> None:
        self.breakdown = study(self._runner, self._original.rehearsal)
        self._studied = 1.0, self.best, self.breakdown
        while self._has_time() and (self._try_next() or self._try_again()):
            pass
        for tweak in self._tweaks():
            if self._has_time():
                self._try(self._editor.tweaked(self.best, tweak))
        if len(self.gains) > 1:
            self._measure_whole()
        if self._tunes and self._runner.seconds_left > self._longest_trial:
            advice = tuning.thread_advice(self._runner, self.reference.rehearsal, self._gives_up)
            self.notes += [advice] if advice else []

    def _tweaks(self) -> Iterator[Fix]:
        """Each is planned when it is asked for, on the best program so far."""
        for kind, value in list(tuning.values_to_try(self.best.numbers, self.reference.rehearsal)):
            if numbers := tuning.numbers_to_raise(self.best.numbers, kind, value):
                yield change_numbers(numbers, value)
        lines = tuning.fusable_lines(self.reference.rehearsal) if self._tunes else set()
        if fusion := tuning.fusion(self._editor.documents_at(self.best, lines), lines):
            yield fusion

    def _has_time(self) -> bool:
        """For one more trial, and for measuring all accepted fixes together."""
        needed = self._longest_trial * (1.5 if self.gains else 0.5)
        self.is_out_of_time = self._runner.seconds_left < needed
        return not self.is_out_of_time

    def _try_next(self) -> bool:
        fresh = [each for each in self._editor.candidates(self.best) if self._is_fresh(each)]
        if not fresh:
            return False
        if len(fresh) > 2 and self.speed > WORTH_A_RETRY * self._studied[0]:
            self._studied = self.speed, self.best, study(self._runner, self.reference.rehearsal)
        candidate = max(fresh, key=self._promise)
        share = self._share(candidate)
        is_one_of_many = len(fresh) + len(self.attempts) > 1
        if share and share < NEGLIGIBLE_SHARE and is_one_of_many and self._studied[1] is self.best:
            reason = f"its code takes under {NEGLIGIBLE_SHARE:.0%} of the step"
            result = dataclasses.replace(candidate.blank, reason=reason, share_of_step=share)
            self._note(candidate, result)
        else:
            self._try(candidate)
        return True

    def _is_fresh(self, candidate: Candidate) -> bool:
        """Never tried; or harmful when it was, but since then planned in another way."""
        if any(candidate.keys & gain.attempt.candidate.keys for gain in self.gains):
            return False
        if self._editor.extras.issuperset(candidate.blank.codes) and not self._is_python_bound:
            return False
        earlier = self.attempts.get(candidate.keys)
        if earlier is None:
            return True
        is_replanned = _texts(earlier.candidate) != _texts(candidate)
        return earlier.result.verdict in _HARMFUL and is_replanned and earlier.count < 2

    @property
    def _is_python_bound(self) -> bool:
        profile = self._studied[2].profile
        return profile is not None and profile.python >= MOSTLY

    def _share(self, candidate: Candidate) -> float | None:
        """Of the step, as last studied; None unless the rule's cost shows in that share."""
        if not self._editor.codes_with("costs-in-python").issuperset(candidate.blank.codes):
            return None
        _, edition, breakdown = self._studied
        spots = [spot for spot in self._editor.spots(edition) if spot.key in candidate.keys]
        shares = [breakdown.share_of(spot.traits, spot.statements) for spot in spots]
        return None if None in shares else min(1.0, sum(filter(None, shares)))

    def _promise(self, candidate: Candidate) -> float:
        """The rule's gain on its own example, applied to the share that the code has here."""
        gain = max((spot.diagnostic.finding.gain for spot in candidate.spots), default=2.0)
        share = self._share(candidate) or 0.8
        if candidate.spots and all("spreads-cost" in spot.traits for spot in candidate.spots):
            share /= 10  # workers only spread a cost that another fix may remove
        return share * (1 - 1 / max(gain, 1.01))

    def _try_again(self) -> bool:
        """One fix may need another, or be hidden by a larger cost that has since been removed."""
        left = [
            (each, attempt)
            for each in self._editor.candidates(self.best)
            if (attempt := self.attempts.get(each.keys))
            and each.spots
            and not attempt.result.accepted
            and (self._unsafe_fixes or not _is_always_open(each))
        ]
        idle = [each for each, attempt in left if _is_idle(attempt.result)]
        stale = [
            each
            for each, attempt in left
            if each in idle and self.speed > WORTH_A_RETRY * attempt.speed and attempt.count < 2
        ]
        broken = [each for each, attempt in left if attempt.result.verdict == "broke"]
        if len(idle) == 1 and stale:
            self._try(stale[0])
            return True
        return self._try_together(idle, stale) or self._try_together(broken, [])

    def _try_together(self, candidates: list[Candidate], stale: list[Candidate]) -> bool:
        group = (
            together(candidates, f"{len(candidates)} fixes that only gain together")
            if candidates
            else None
        )
        generation = round(math.log(self.speed, WORTH_A_RETRY))
        if len(candidates) < 2 or not group or (group.keys, generation) in self._tried_together:
            return False
        self._tried_together.add((group.keys, generation))
        edition, outcome = self._measure(group)
        if not self._is_acceptable(outcome.result):
            return True
        # One of them alone may be what gains, and a fix that adds nothing is not to be written.
        for candidate in sorted(stale, key=self._promise, reverse=True):
            if self._has_time() and self._try(candidate):
                return True
        for each in candidates:
            del self.attempts[each.keys]
        self._accept(group, edition, outcome)
        return True

    def _try(self, candidate: Candidate) -> bool:
        return self._accept(candidate, *self._measure(candidate))

    def _measure(self, candidate: Candidate) -> tuple[Edition, Outcome]:
        try:
            edition, grounds, notes = self._editor.apply(self.best, candidate)
        except Unfixable as why:
            reason = f"the fix cannot be made: {why}"
            return self.best, Outcome(dataclasses.replace(candidate.blank, reason=reason))
        if self.gains:
            results = [gain.attempt.result for gain in self.gains]
            codes = ", ".join(name for each in results for name in each.codes or [each.title])
            notes.append(f"Measured on top of the fixes accepted before it ({codes}).")
        diff = self._editor.diff(self.best, edition)
        blank = dataclasses.replace(candidate.blank, diff=diff, notes=tuple(notes))
        changes_draws = any(fix.changes_draws for fix in candidate.fixes)
        change = Proposal(blank, edition.program, candidate.statements, changes_draws, is_fix=True)
        began = time.monotonic()
        outcome = run_trial(self._runner, self.reference, change, self._gives_up)
        self._longest_trial = max(self._longest_trial, time.monotonic() - began)
        result = with_assumptions(outcome.result, grounds, self.reference.rehearsal)
        return edition, outcome._replace(result=result)

    def _gives_up(self, estimate: Estimate, spent: float) -> bool:
        """The screen: time goes only to a gain that the rest of the budget could prove."""
        budget, gain = self._runner.budget, estimate.speedup - 1
        smallest = min(0.05, 1.2 / budget)
        if estimate.launches < 2:
            is_one_of_many = len(self.attempts) + len(self._editor.candidates(self.best)) > 1
            return is_one_of_many and gain < smallest / 2 and budget <= 30
        if spent > budget / 10 and gain < smallest:
            return True
        return estimate.launches >= 4 and spent > budget / 3 and not estimate.is_close_call

    def _is_acceptable(self, result: Result) -> bool:
        return result.verdict == "faster" and (self._unsafe_fixes or not result.open_assumptions)

    def _accept(self, candidate: Candidate, edition: Edition, outcome: Outcome) -> bool:
        result = outcome.result
        is_accepted = self._is_acceptable(result)
        attempt = self._note(candidate, dataclasses.replace(result, accepted=is_accepted))
        if is_accepted and outcome.rehearsal:
            self.gains.append(Gain(attempt, edition, Reference(self._runner, outcome.rehearsal)))
        return is_accepted

    def _note(self, candidate: Candidate, result: Result) -> Attempt:
        earlier = self.attempts.pop(candidate.keys, None)
        attempt = Attempt(candidate, result, self.speed, earlier.count + 1 if earlier else 1)
        self.attempts[candidate.keys] = attempt
        return attempt

    def _measure_whole(self) -> None:
        """Against the user's own program, so that no small differences add up unseen."""
        whole = together(
            (gain.attempt.candidate for gain in self.gains), "all accepted fixes together"
        )
        blank = dataclasses.replace(
            whole.blank, diff=self._editor.diff(self._editor.original, self.best)
        )
        change = Proposal(blank, self.best.program)
        result = run_trial(self._runner, self._original, change).result
        # The trial's own list has the guards' other branches too, which need not run.
        untested = (place for gain in self.gains for place in gain.attempt.result.untested)
        self.combined = dataclasses.replace(result, untested=tuple(dict.fromkeys(untested)))
        if self.combined.verdict in ("changed", "broke", "slower"):
            for gain in self.gains[1:]:
                gain.attempt.result = dataclasses.replace(gain.attempt.result, accepted=False)
            del self.gains[1:]
            self.notes.append("The fixes do not go together: only the first is accepted.")


def _is_idle(result: Result) -> bool:
    """It gained nothing, but did no harm either."""
    if result.verdict == "not-measured":
        return result.share_of_step is not None
    return result.verdict in _IDLE and result.reason.startswith("same results")


def _is_always_open(candidate: Candidate) -> bool:
    return any(each.kind == "open" for fix in candidate.fixes for each in fix.rests_on)


def _texts(candidate: Candidate) -> list[str]:
    return [edit.text for fix in candidate.fixes for edit in fix.edits]
