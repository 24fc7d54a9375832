"""From timed turns to a speed-up, its interval and a verdict.

Two launches of one program differ by more than two turns of one launch do (memory layout, thread
placement), so the launch is the unit of evidence.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median, variance

from mxlint.verify.results import Verdict

Pair = tuple[float, float]
"""Seconds that the old and the new program took for the same part of their work."""

NO_GAIN = 0.02
DISTURBED = 1.3
FEWEST_LAUNCHES = 3
BEYOND_LUCK = math.log(1.2)
BEYOND_DOUBT, OVERWHELMING = 1.5, 2.0
# The verdict is looked at after every launch, and each look is a chance to be wrong. So stopping
# takes more than the 95% of the reported interval.
AGREEMENT, EARLY_AGREEMENT, LARGE_AGREEMENT = 0.999, 0.9995, 0.99


@dataclass(frozen=True)
class Estimate:
    old_seconds: float
    """For one turn."""
    log_ratio: float
    error: float
    """The standard error of `log_ratio`; infinite with one launch."""
    launches: int
    is_overwhelming: bool = False
    """In every launch, nearly all the work was over twice as fast. No luck does that."""

    @property
    def speedup(self) -> float:
        return math.exp(self.log_ratio)

    def interval(self, confidence: float = 0.95) -> tuple[float, float] | None:
        if self.launches < 2:
            return None
        reach = min(t_quantile(confidence, self.launches - 1) * self.error, 100)
        return math.exp(self.log_ratio - reach), math.exp(self.log_ratio + reach)

    @property
    def verdict(self) -> Verdict:
        if self._is_negligible(0.95):
            return "no-gain"
        if self.is_overwhelming:
            return "faster"
        is_large = abs(self.log_ratio) > BEYOND_LUCK
        if self._excludes_one(AGREEMENT) or (is_large and self._lies_beyond(1 + NO_GAIN)):
            return "faster" if self.log_ratio > 0 else "slower"
        return "inconclusive"

    @property
    def is_clear(self) -> bool:
        """More launches would hardly change the verdict."""
        if self.launches < FEWEST_LAUNCHES:
            return self._lies_beyond(BEYOND_DOUBT)
        if abs(self.log_ratio) > BEYOND_LUCK:
            return self._excludes_one(LARGE_AGREEMENT) and self.verdict != "inconclusive"
        is_settled = self._is_negligible(AGREEMENT) or self._excludes_one(EARLY_AGREEMENT)
        return self.launches > FEWEST_LAUNCHES and is_settled

    @property
    def is_close_call(self) -> bool:
        return self.verdict == "inconclusive" and self._excludes_one(0.9)

    @property
    def is_large_but_unproven(self) -> bool:
        return self.verdict == "inconclusive" and abs(self.log_ratio) > BEYOND_LUCK

    def _is_negligible(self, confidence: float) -> bool:
        bounds = self.interval(confidence)
        return bounds is not None and bounds[0] >= 1 - NO_GAIN and bounds[1] <= 1 + NO_GAIN

    def _excludes_one(self, confidence: float) -> bool:
        return self.launches >= FEWEST_LAUNCHES and self._lies_beyond(1, confidence)

    def _lies_beyond(self, factor: float, confidence: float = 0.95) -> bool:
        bounds = self.interval(confidence)
        return bounds is not None and (bounds[0] > factor or bounds[1] < 1 / factor)


def estimate(launches: Sequence[Sequence[Pair]]) -> Estimate:
    """Every launch times the same steps in the same turns, though some get further than others."""
    kept = _undisturbed(launches)
    ratios = [math.log(sum(o for o, _ in pairs) / sum(n for _, n in pairs)) for pairs in kept]
    error = math.sqrt(variance(ratios) / len(ratios)) if len(ratios) > 1 else math.inf
    old_seconds = median(fmean(old for old, _ in pairs) for pairs in kept)
    far_ahead = [old for pairs in kept for old, new in pairs if old > OVERWHELMING * new]
    share = sum(far_ahead) / sum(old for pairs in kept for old, _ in pairs)
    is_overwhelming = len(far_ahead) >= 3 and share >= 0.9 and min(ratios) > math.log(OVERWHELMING)
    return Estimate(old_seconds, fmean(ratios), error, len(ratios), is_overwhelming)


def _undisturbed(launches: Sequence[Sequence[Pair]]) -> list[Sequence[Pair]]:
    """Mend the pairs in which something else on the machine held up one side.

    A cost of the program's own, such as the end of an epoch, falls in the same turn of every
    launch, and stays in. A launch that differs throughout is evidence, and stays in too.
    """
    ratios = [[math.log(old / new) for old, new in pairs] for pairs in launches]
    levels = list(map(median, ratios))
    offsets = [
        [ratio - level for ratio in each] for each, level in zip(ratios, levels, strict=True)
    ]
    usual = [
        median(each[turn] for each in offsets if turn < len(each))
        for turn in range(max(map(len, offsets)))
    ]
    return [
        [
            _mended(pair, math.exp(level + offset))
            for pair, offset in zip(pairs, usual, strict=False)
        ]
        for pairs, level in zip(launches, levels, strict=True)
    ]


def _mended(pair: Pair, usual_ratio: float) -> Pair:
    """The pair is not dropped, since it stands for a part of the job that no other does."""
    old, new = pair
    if 1 / DISTURBED < old / new / usual_ratio < DISTURBED:
        return pair
    return min(old, new * usual_ratio), min(new, old / usual_ratio)


def t_quantile(confidence: float, degrees: int) -> float:
    """The two-sided quantile of Student's t. SciPy would be a heavy dependency for one number."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_mass(angle, degrees) < confidence else (low, angle)
    return math.sqrt(degrees) * math.tan(low)


def _t_mass(angle: float, degrees: int) -> float:
    """P(|T| < sqrt(degrees) tan(angle)), which is a finite series for whole degrees."""
    is_odd, cosine = degrees % 2, math.cos(angle)
    term, total = cosine if is_odd else 1.0, 0.0
    for power in range(is_odd, degrees - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    mass = math.sin(angle) * total
    return (angle + mass) * 2 / math.pi if is_odd else mass
