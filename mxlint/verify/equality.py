"""Decides whether two programs compute the same, given how the original varies by itself."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass

from mxlint.verify.clocks import Pacing
from mxlint.verify.evidence import (
    ABSOLUTE_TOLERANCE,
    DIRECT,
    RELATIVE_TOLERANCE,
    Check,
    View,
    gather,
)
from mxlint.verify.printed import Line, PrintedText
from mxlint.verify.probe.observations import MOST_PER_STREAM
from mxlint.verify.recording import Recording
from mxlint.verify.results import Difference, Equality

TEXT = "printed text"
NOISE_MARGIN = 5
UNCOMPARABLE_NOISE = 0.1
EARLY_STEPS = 10
ROUNDING = 1e-5


@dataclass(frozen=True)
class Judgement:
    equality: Equality
    is_known: bool
    """Some result could be compared. Without that, no difference does not mean the same."""
    notes: tuple[str, ...]


def judge(old: Recording, twin: Recording, new: Recording, pacing: Pacing) -> Judgement:
    mine, theirs = View(old, pacing.old), View(new, pacing.new)
    noise = _Noise(gather(mine, View(twin, pacing.old)))
    everything = gather(mine, theirs)
    steady = [check for check in everything if noise.allows_comparing(check)]
    printed, has_printed_results = _printed(mine, twin, theirs)
    # What matches during set-up says nothing about the steps.
    in_steps = [check for check in steady if check.step] or steady
    rank = DIRECT if has_printed_results else min((c.rank for c in in_steps), default=DIRECT)
    checks = [*(c for c in steady if c.rank in (DIRECT, rank)), *printed, *_early_end(mine, theirs)]
    checks.sort(key=lambda check: check.step)

    notes = []
    if len(steady) < len(everything):
        notes.append("Some results differ between two runs of the original, and were left out.")
    steps = min(pacing.old.steps_seen(old), pacing.new.steps_seen(new))
    if old.finished and new.finished:
        steps = max(
            steps, max((check.step + 1 for check in checks if check.kind == "outputs"), default=0)
        )
    tolerance, difference = RELATIVE_TOLERANCE, None
    for index, check in enumerate(checks):
        allowed = RELATIVE_TOLERANCE + NOISE_MARGIN * noise.at(check)
        tolerance = max(tolerance, allowed)
        if check.error > allowed:
            if _is_drift(checks[:index], check):
                steps = check.step
                notes.append(f"From step {steps + 1}, rounding has built up too far to compare.")
            else:
                difference = Difference(check.what, check.step + 1, check.old, check.new)
            break
    compared = tuple(dict.fromkeys(check.kind for check in checks))
    equality = Equality(steps, compared, tolerance, ABSOLUTE_TOLERANCE, difference)
    is_known = has_printed_results or any(check.kind != TEXT for check in checks)
    return Judgement(equality, is_known, tuple(notes))


class _Noise:
    """The largest error between two runs of the original, by kind, up to a little past a step."""

    def __init__(self, checks: list[Check]) -> None:
        self._rises: dict[tuple[str, int], list[tuple[int, float]]] = defaultdict(list)
        for check in sorted(checks, key=lambda check: check.step):
            rises = self._rises[self._group(check)]
            if check.error > (rises[-1][1] if rises else 0):
                rises.append((check.step, check.error))

    @staticmethod
    def _group(check: Check) -> tuple[str, int]:
        return check.kind, check.what.startswith("value awaited")

    def at(self, check: Check) -> float:
        rises = self._rises[self._group(check)]
        return max((error for step, error in rises if step <= check.step + EARLY_STEPS), default=0)

    def allows_comparing(self, check: Check) -> bool:
        noise = self.at(check)
        return noise < UNCOMPARABLE_NOISE or (math.isinf(check.error) and math.isfinite(noise))


def _is_drift(before: list[Check], check: Check) -> bool:
    """Training magnifies rounding. It shows from the start, stays tiny at first, and creeps."""
    arrays = [c for c in before if c.kind != TEXT and not c.what.startswith("first update")]
    early = max((c.error for c in arrays if c.step <= EARLY_STEPS), default=0.0)
    first = max((c.error for c in arrays if c.step <= 1), default=0.0)
    worst = max((c.error for c in arrays), default=0.0)
    is_training = any(c.kind == "parameters" for c in before)
    is_creeping = worst > min(check.error, 10 * RELATIVE_TOLERANCE) / 100
    return (
        is_training and check.step > EARLY_STEPS and first > 0 and early < ROUNDING and is_creeping
    )


def _early_end(old: View, new: View) -> list[Check]:
    """A program that stops sooner is not faster."""
    for short, long in ((old, new), (new, old)):
        steps = short.clock.total(short.recording)
        if short.recording.finished and long.clock.total(long.recording) > 1.01 * steps + 2:
            told = ["ends here" if side is short else "goes on" for side in (old, new)]
            return [Check("steps", DIRECT, steps, "the number of steps", math.inf, *told)]
    return []


def _printed(old: View, twin: Recording, new: View) -> tuple[list[Check], bool]:
    text = PrintedText(old.recording, twin, new.recording, RELATIVE_TOLERANCE)
    checks, has_results = [], False
    for line in text.compare():
        side, other, present = (old, new, line.old) if line.old else (new, old, line.new)
        assert present
        step = side.step(present.time)
        is_cut_off = step + 1 >= other.horizon or len(other.recording.printed) >= MOST_PER_STREAM
        if not (line.old and line.new) and is_cut_off:
            break
        has_results = has_results or (line.has_results and (step > 0 or not side.step(math.inf)))
        error = 0.0 if line.is_equal else math.inf
        what = f"printed line {line.number}"
        checks.append(Check(TEXT, DIRECT, step, what, error, _shown(line.old), _shown(line.new)))
    return checks, has_results


def _shown(line: Line | None) -> str:
    return line.text[:200] if line else "(nothing)"
