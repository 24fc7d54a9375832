"""From timed turns to a speed-up, its interval and a verdict.

Two launches of one program differ by more than two turns of one launch do (memory layout, thread
placement), so the launch counts as one sample.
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
"""A smaller change of speed counts as none."""
LAUNCH_NOISE = 0.2
"""Two launches of one program may differ in speed by this share. A larger change is "large"."""
DISTURBED = 1.3
"""A pair of turns whose ratio is this far from the usual one was disturbed by other work."""
FEWEST_LAUNCHES = 3
CLEAR_AFTER_TWO_LAUNCHES = 1.5
"""If the whole interval lies beyond this speed-up or slowdown, two launches are enough."""
OVERWHELMING, OVERWHELMING_SHARE, OVERWHELMING_TURNS = 2.0, 0.9, 3
""""faster" is certain if turns with this speed-up have this share of the time, and this count."""
REPORTED_CONFIDENCE, CLOSE_CALL_CONFIDENCE = 0.95, 0.9
# The verdict is checked after every launch, and each check is a chance to be wrong. So a verdict,
# and stopping early, need more confidence than the reported interval has.
VERDICT_CONFIDENCE, STOP_CONFIDENCE, STOP_CONFIDENCE_IF_LARGE = 0.999, 0.9995, 0.99
_WIDEST_LOG_INTERVAL = 100
"""Keeps `math.exp` from overflowing."""
_BISECTIONS = 50


@dataclass(frozen=True)
class Estimate:
    old_seconds: float
    """The old program's time for one turn."""
    log_ratio: float  # the mean over the launches of log(old seconds / new seconds)
    error: float
    """The standard error of `log_ratio`; infinite with one launch."""
    launches: int
    is_overwhelming: bool = False
    """In every launch, nearly all the work was over twice as fast. Noise cannot do that."""

    @property
    def speedup(self) -> float:
        return math.exp(self.log_ratio)

    def interval(self, confidence: float = REPORTED_CONFIDENCE) -> tuple[float, float] | None:
        if self.launches < 2:
            return None
        reach = min(t_quantile(confidence, self.launches - 1) * self.error, _WIDEST_LOG_INTERVAL)
        return math.exp(self.log_ratio - reach), math.exp(self.log_ratio + reach)

    @property
    def verdict(self) -> Verdict:
        if self._is_negligible(REPORTED_CONFIDENCE):
            return "no-gain"
        if self.is_overwhelming:
            return "faster"
        is_large_and_proven = self._is_large and self._lies_beyond(1 + NO_GAIN)
        if self._excludes_one(VERDICT_CONFIDENCE) or is_large_and_proven:
            return "faster" if self.log_ratio > 0 else "slower"
        return "inconclusive"

    @property
    def is_clear(self) -> bool:
        """Whether to stop timing, since more launches would hardly change the verdict."""
        if self.launches < FEWEST_LAUNCHES:
            return self._lies_beyond(CLEAR_AFTER_TWO_LAUNCHES)
        if self._is_large:
            return self._excludes_one(STOP_CONFIDENCE_IF_LARGE) and self.verdict != "inconclusive"
        is_settled = self._is_negligible(VERDICT_CONFIDENCE) or self._excludes_one(STOP_CONFIDENCE)
        return self.launches > FEWEST_LAUNCHES and is_settled

    @property
    def is_close_call(self) -> bool:
        return self.verdict == "inconclusive" and self._excludes_one(CLOSE_CALL_CONFIDENCE)

    @property
    def is_large_but_unproven(self) -> bool:
        return self.verdict == "inconclusive" and self._is_large

    @property
    def _is_large(self) -> bool:
        return abs(self.log_ratio) > math.log(1 + LAUNCH_NOISE)

    def _is_negligible(self, confidence: float) -> bool:
        bounds = self.interval(confidence)
        return bounds is not None and bounds[0] >= 1 - NO_GAIN and bounds[1] <= 1 + NO_GAIN

    def _excludes_one(self, confidence: float) -> bool:
        return self.launches >= FEWEST_LAUNCHES and self._lies_beyond(1, confidence)

    def _lies_beyond(self, factor: float, confidence: float = REPORTED_CONFIDENCE) -> bool:
        bounds = self.interval(confidence)
        return bounds is not None and (bounds[0] > factor or bounds[1] < 1 / factor)


def estimate(launches: Sequence[Sequence[Pair]]) -> Estimate:
    """The speed-up, from each launch's pairs of turns. Turn n is the same steps in every launch."""
    kept = _without_disturbances(launches)
    ratios = [math.log(sum(o for o, _ in pairs) / sum(n for _, n in pairs)) for pairs in kept]
    error = math.sqrt(variance(ratios) / len(ratios)) if len(ratios) > 1 else math.inf
    old_seconds = median(fmean(old for old, _ in pairs) for pairs in kept)
    far_ahead = [old for pairs in kept for old, new in pairs if old > OVERWHELMING * new]
    share = sum(far_ahead) / sum(old for pairs in kept for old, _ in pairs)
    is_overwhelming = (
        len(far_ahead) >= OVERWHELMING_TURNS
        and share >= OVERWHELMING_SHARE
        and min(ratios) > math.log(OVERWHELMING)
    )
    return Estimate(old_seconds, fmean(ratios), error, len(ratios), is_overwhelming)


def _without_disturbances(launches: Sequence[Sequence[Pair]]) -> list[Sequence[Pair]]:
    """Correct the pairs in which something else on the machine held up one side.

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
    corrected: list[Sequence[Pair]] = []
    for pairs, level in zip(launches, levels, strict=True):
        usual_ratios = [math.exp(level + offset) for offset in usual]
        corrected.append(list(map(_corrected, pairs, usual_ratios)))
    return corrected


def _corrected(pair: Pair, usual_ratio: float) -> Pair:
    """Shorten the side that was held up. Dropping the pair would drop a part of the job."""
    old, new = pair
    if 1 / DISTURBED < old / new / usual_ratio < DISTURBED:
        return pair
    return min(old, new * usual_ratio), min(new, old / usual_ratio)


def t_quantile(confidence: float, degrees: int) -> float:
    """The two-sided quantile of Student's t. SciPy would be a heavy dependency for one number."""
    low, high = 0.0, math.pi / 2
    for _ in range(_BISECTIONS):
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
