"""Decides whether two programs give the same results, given how the old one varies by itself."""

from __future__ import annotations

import dataclasses
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import filterfalse

from mxlint.verify.clocks import Clock
from mxlint.verify.cuts import CutPlan
from mxlint.verify.evidence.checks import (
    ABSOLUTE_TOLERANCE,
    OUTPUTS,
    PARAMETERS,
    RELATIVE_TOLERANCE,
    STEPS,
    Check,
    equal_or_not,
)
from mxlint.verify.evidence.inner import compare_calls, compare_rows
from mxlint.verify.evidence.observable import (
    CHECKSUM,
    at_end,
    compare_endings,
    compare_printed,
    unmatched_files,
)
from mxlint.verify.evidence.trained import compare_parameters
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.results import Difference, Equality
from mxlint.verify.sources import Line

NOISE_MARGIN = 6
UNCOMPARABLE_NOISE = 0.1
LOOSEST_PROOF = 0.02
"""A check with a wider tolerance may find a difference, but does not show equality."""
EARLY_UPDATES = 8

Twins = Callable[[list[int]], list[Rehearsal]]
"""Further runs of the old program, one for each jitter seed; 0 is no jitter."""


@dataclass(frozen=True)
class Judgement:
    equality: Equality
    doubt: str | None
    """Why finding no difference does not mean that the results are the same."""
    notes: tuple[str, ...]
    difference_time: float
    """When the old program showed the first difference; infinite if there is none."""

    @property
    def difference(self) -> Difference | None:
        return self.equality.difference

    def in_doubt(self, shortened: Judgement) -> Judgement:
        assert shortened.difference
        doubt = (
            f"{shortened.difference.what} differs when the programs' loops are cut short, which "
            "may come from the cuts, and at full length they do not end within the budget"
        )
        return dataclasses.replace(self, doubt=doubt)


def judge(old: Rehearsal, new: Rehearsal, plan: CutPlan, clock: Clock, twins: Twins) -> Judgement:
    checks = _direct(old, new)
    stand_in = None
    if not _covers_the_work(old, checks):
        stand_in = next((each for each in _STAND_INS if any(each(old, new))), None)
        checks += stand_in(old, new) if stand_in else ()
    checks += _amount_of_work(old, new, plan)
    rounds_otherwise = any(0 < check.distance.error <= check.tolerance for check in checks)
    # A file in an unknown format may hold the last bits that the other results show to differ.
    opaque = [c for c in checks if rounds_otherwise and c.distance.error and _is_checksum(c)]
    checks = sorted((c for c in checks if c not in opaque), key=lambda check: check.moment.time)

    def noise_of(seeds: list[int]) -> _Noise:
        return _Noise(
            check
            for twin in twins(seeds)
            for check in (*_direct(old, twin), *(stand_in(old, twin) if stand_in else ()))
        )

    noise, seeds = _Noise(()), [0, 1] if _trains_otherwise(checks) else [0]
    if any(map(noise.is_exceeded_by, checks)):
        noise = noise_of(seeds)
    exceeding = list(filter(noise.is_exceeded_by, checks))
    is_certain = any(c.moment.updates <= 1 and noise.is_exceeded_by(c, 10) for c in exceeding)
    # Where even the first update varies widely, one twin may agree on a parameter by chance.
    first_update = (c for c in checks if c.kind == PARAMETERS and c.moment.updates == 1)
    is_certain = is_certain and all(map(noise.allows_comparing, first_update))
    if noise.in_training and any(c.moment.updates for c in exceeding) and not is_certain:
        noise = noise_of([0, 1, 2, 3])

    compared = [check for check in checks if noise.allows_comparing(check)]
    difference, time = None, math.inf
    if first := next(filter(noise.is_exceeded_by, compared), None):
        time = first.moment.time
        step = clock.step_at(old, time) + 1
        difference = Difference(first.what, step, first.distance.old, first.distance.new)
    proofs = [c for c in compared if c.is_result and noise.allowed(c) <= LOOSEST_PROOF]
    equality = Equality(
        clock.steps_seen(old) if new.is_finished or not old.is_finished else clock.steps_seen(new),
        tuple(dict.fromkeys(check.kind for check in compared)),
        max(map(noise.allowed, proofs), default=RELATIVE_TOLERANCE) or RELATIVE_TOLERANCE,
        ABSOLUTE_TOLERANCE,
        difference,
        reached_end=old.reached_end and new.reached_end,
    )
    notes = [*_noise_notes(checks, noise), *unmatched_files(old, new)]
    doubt = _doubt(old, checks, proofs)
    if opaque and not (difference or doubt):
        # A file that holds the time, such as a TensorBoard log, differs in every run.
        if steady := list(filterfalse(noise_of([0]).at, opaque)):
            doubt = f"{steady[0].what} differs, perhaps only by rounding, and its format is unknown"
        else:
            notes.append(f"Left out: {opaque[0].what}, which differs in every run.")
    return Judgement(equality, doubt, tuple(notes), time)


def _direct(old: Rehearsal, new: Rehearsal) -> list[Check]:
    return [
        *compare_calls(old, new, "net", "loss"),
        *compare_parameters(old, new),
        *compare_printed(old, new),
        *compare_endings(old, new),
    ]


# For a program that shows no result at all, the first of these that finds something to compare.
_STAND_INS: tuple[Callable[[Rehearsal, Rehearsal], Iterator[Check]], ...] = (
    lambda old, new: compare_rows(old, new, "net"),
    lambda old, new: compare_calls(old, new, "read") if not old.samples else iter(()),
    lambda old, new: compare_rows(old, new, "batch") if not old.samples else iter(()),
)


def _covers_the_work(old: Rehearsal, checks: list[Check]) -> bool:
    """The user sees some result, or every net was compared call by call."""
    subjects = {check.subject for check in checks}
    nets = [(OUTPUTS, stream.label) for stream in old.record.streams if stream.source == "net"]
    is_seen = any(check.is_result and check.kind != OUTPUTS for check in checks)
    return is_seen or (bool(nets) and subjects.issuperset(nets))


def _is_checksum(check: Check) -> bool:
    return isinstance(check.subject, tuple) and check.subject[1:] == (CHECKSUM,)


def _amount_of_work(old: Rehearsal, new: Rehearsal, plan: CutPlan) -> Iterator[Check]:
    """A program that stops sooner is not faster."""
    for name, mine, theirs in plan.unequal_lengths:
        what = f"the number of passes of the loop at {old.program.place(*Line.parse(name))}"
        yield Check(STEPS, name, at_end(old), what, equal_or_not(mine, theirs), is_result=False)
    short, long = sorted((old, new), key=lambda side: side.updates)
    if short.is_finished and not long.is_finished and long.updates > short.updates > 0:
        told = ["ends here" if side is short else "goes on" for side in (old, new)]
        distance = equal_or_not(*told)
        yield Check(STEPS, STEPS, at_end(old), "the number of updates", distance, is_result=False)


def _trains_otherwise(checks: list[Check]) -> bool:
    """Only a difference that is there from the first updates on can be magnified rounding."""
    early = (c for c in checks if c.kind == PARAMETERS and c.moment.updates <= EARLY_UPDATES)
    return any(check.distance.error for check in early)


def _doubt(old: Rehearsal, checks: list[Check], proofs: list[Check]) -> str | None:
    """Agreement elsewhere does not make up for a net whose own results could not be compared."""
    required: list[Callable[[Check], bool]] = [
        lambda check: check.kind == OUTPUTS,
        lambda check: check.kind in (OUTPUTS, PARAMETERS) and check.moment.updates > 0,
    ]
    results = [check for check in checks if check.is_result]
    is_after_update = any(check.moment.updates or not old.updates for check in proofs)
    if is_after_update and all(any(map(f, proofs)) or not any(map(f, results)) for f in required):
        return None
    if results:
        return "the results vary too much between runs of the old program to be compared"
    return "the programs give no result that could be compared"


def _noise_notes(checks: list[Check], noise: _Noise) -> Iterator[str]:
    loose = [c for c in checks if c.is_result and noise.allowed(c) > LOOSEST_PROOF]
    if loose:
        names = ", ".join(
            list({check.subject: check.what for check in reversed(loose)}.values())[-3:]
        )
        after = min(check.moment.updates for check in loose)
        since = f" from update {after} on" if after > 1 else ""
        yield (
            f"Some results{since} vary between runs of the old program, or with its rounding, and "
            f"were compared loosely or left out; among them {names}."
        )


class _Noise:
    """How far the twins of the old program lie from it, by subject and number of updates."""

    def __init__(self, checks: Iterable[Check]) -> None:
        self._rises: dict[object, list[tuple[int, float]]] = defaultdict(list)
        self._parameters: set[object] = set()
        self._ambient: dict[int, float] = {}
        for check in sorted(checks, key=lambda check: check.moment.updates):
            rises = self._rises[check.subject]
            if check.distance.error > (rises[-1][1] if rises else 0):
                rises.append((check.moment.updates, check.distance.error))
            if check.kind == PARAMETERS and check.moment.updates > 1:
                self._parameters.add(check.subject)

    @property
    def in_training(self) -> bool:
        return any(self._rises[subject] for subject in self._parameters)

    def at(self, check: Check) -> float:
        """Rounding is magnified in jumps, which another run makes sooner or later."""
        updates = check.moment.updates
        if updates <= 1:
            return self._of(check.subject, updates)
        horizon = 1 << (4 * updates).bit_length()
        if horizon not in self._ambient:
            levels = sorted(self._of(subject, horizon) for subject in self._parameters)
            self._ambient[horizon] = levels[len(levels) * 2 // 5] if levels else 0.0
        return max(self._of(check.subject, horizon), self._ambient[horizon])

    def _of(self, subject: object, updates: int) -> float:
        rises = self._rises.get(subject, [])
        index = bisect_right(rises, (updates, math.inf))
        return rises[index - 1][1] if index else 0.0

    def allowed(self, check: Check) -> float:
        return check.tolerance + NOISE_MARGIN * self.at(check)

    def allows_comparing(self, check: Check) -> bool:
        """A difference in form counts unless the old program's own form varies."""
        noise = self.at(check)
        return noise < UNCOMPARABLE_NOISE or noise < check.distance.error == math.inf

    def is_exceeded_by(self, check: Check, factor: float = 1) -> bool:
        error = check.distance.error
        return error > factor * check.tolerance and (
            self.allows_comparing(check) and error > factor * self.allowed(check)
        )
