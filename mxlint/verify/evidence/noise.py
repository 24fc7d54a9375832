"""How much a program's results vary from one run to the next."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable

from mxlint.verify.evidence.checks import PARAMETERS, Check

NOISE_MARGIN = 6
"""A difference counts if it is this many times as large as the old program's own variation."""
UNCOMPARABLE_NOISE = 0.1
"""A value that varies by this share between runs of the old program is not compared."""
_NOISE_HORIZON = 4
"""The noise expected at update n is the largest seen up to at least this many times n."""
_TYPICAL_NOISE_QUANTILE = 0.4


class Noise:
    """How far the reruns of the old program lie from it, by subject and number of updates."""

    def __init__(self, checks: Iterable[Check]) -> None:
        self._rises: dict[object, list[tuple[int, float]]] = defaultdict(list)
        """For each subject, the updates at which its error reached a new high, and that error."""
        self._parameters: set[object] = set()
        self._typical: dict[int, float] = {}
        for check in sorted(checks, key=lambda check: check.moment.updates):
            rises = self._rises[check.subject]
            if check.distance.error > (rises[-1][1] if rises else 0):
                rises.append((check.moment.updates, check.distance.error))
            if check.kind == PARAMETERS and check.moment.updates > 1:
                self._parameters.add(check.subject)

    @property
    def in_training(self) -> bool:
        """Whether any parameter that was trained for over one update varies between reruns."""
        return any(self._rises[subject] for subject in self._parameters)

    def at(self, check: Check) -> float:
        """The noise to expect in this check.

        Training magnifies rounding in jumps, which come sooner in one run than in another. So the
        noise of later updates counts too, and so does the typical noise of all parameters.
        """
        updates = check.moment.updates
        if updates <= 1:
            return self._largest_until(check.subject, updates)
        horizon = 1 << (_NOISE_HORIZON * updates).bit_length()  # the next power of two
        if horizon not in self._typical:
            levels = sorted(self._largest_until(subject, horizon) for subject in self._parameters)
            index = int(len(levels) * _TYPICAL_NOISE_QUANTILE)
            self._typical[horizon] = levels[index] if levels else 0.0
        return max(self._largest_until(check.subject, horizon), self._typical[horizon])

    def _largest_until(self, subject: object, updates: int) -> float:
        rises = self._rises.get(subject, [])
        index = bisect_right(rises, (updates, math.inf))
        return rises[index - 1][1] if index else 0.0

    def allowed(self, check: Check) -> float:
        return check.tolerance + NOISE_MARGIN * self.at(check)

    def allows_comparing(self, check: Check) -> bool:
        """Whether the value is steady enough, or has an infinite error that the reruns do not."""
        noise = self.at(check)
        return noise < UNCOMPARABLE_NOISE or noise < check.distance.error == math.inf

    def is_exceeded_by(self, check: Check, factor: float = 1) -> bool:
        error = check.distance.error
        if error <= factor * check.tolerance:
            return False
        return self.allows_comparing(check) and error > factor * self.allowed(check)
