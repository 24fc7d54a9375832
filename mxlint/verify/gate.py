"""Turns a measurement into a pass or a failure, for CI."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import get_args

from mxlint.verify.results import Measurement, Result, Verdict, VerifyError
from mxlint.verify.timing.statistics import LAUNCH_NOISE

VERDICTS: tuple[str, ...] = get_args(Verdict)
_START_UP_NOISE = 0.5
"""Seconds by which two start-ups of one program may differ."""
_TIMING_NOISE = 100 * LAUNCH_NOISE
"""Percent by which an unproven slowdown may exceed the limit, and still pass as noise."""


class Gate:
    """Fails on the verdicts in `fail_on`, and on a slowdown of more than `max_slowdown` percent.

    With `max_slowdown`, a smaller slowdown passes even if `fail_on` has `slower`. Raises
    VerifyError for an unknown verdict or a negative limit.
    """

    def __init__(
        self, fail_on: str | Iterable[str] = (), max_slowdown: float | None = None
    ) -> None:
        words = (fail_on if isinstance(fail_on, str) else ",".join(fail_on)).split(",")
        self._verdicts = {word.strip() for word in words} - {""}
        if unknown := sorted(self._verdicts.difference(VERDICTS)):
            raise VerifyError(f"{unknown[0]!r} is no verdict; there are {', '.join(VERDICTS)}")
        if max_slowdown is not None:
            if not 0 <= max_slowdown < math.inf:
                raise VerifyError(f"the slowdown must be 0 percent or more, not {max_slowdown:g}")
            self._verdicts.discard("slower")
        self._max_slowdown = max_slowdown

    def failures(self, measurement: Measurement) -> list[str]:
        """A sentence for each result that fails or cannot be judged; empty for a pass."""
        faults = [
            f"{each.title}: {why}"
            for each in _results(measurement)
            if (why := self._why_failed(each))
        ]
        return faults + self.unjudged(measurement)

    def unjudged(self, measurement: Measurement) -> list[str]:
        """A sentence for each result that lacks what the gate needs to pass or fail it."""
        if not self._verdicts and self._max_slowdown is None:
            return []
        # For verify, the gate ignores the findings whose fixes were not run.
        tried = [e for e in _results(measurement) if e.equality or measurement.command == "compare"]
        limit = self._max_slowdown if measurement.command == "compare" else None
        return [
            f"{each.title}: the gate cannot judge it, since {why}"
            for each in tried
            if not self._why_failed(each) and (why := _why_unjudged(each, limit))
        ]

    def _why_failed(self, result: Result) -> str | None:
        if result.verdict in self._verdicts:
            return f"the verdict is {result.verdict}"
        # If the speed-up's interval includes 1, the slowdown may be noise, and must not fail CI.
        is_slower = result.verdict == "slower" or (result.interval and result.interval[1] < 1)
        if self._max_slowdown is not None and result.speedup and is_slower:
            slowdown = _slowdown_percent(result.speedup)
            if slowdown > self._max_slowdown:
                return f"it takes {slowdown:.1f}% longer, and {self._max_slowdown:g}% is allowed"
        return None


def _why_unjudged(result: Result, max_slowdown: float | None) -> str | None:
    equality = result.equality
    if result.verdict not in ("changed", "broke"):
        if not (equality and equality.is_same):
            return f"the results could not be compared ({result.reason})"
        if not equality.reached_end:
            return "the programs did not reach their end; the report's notes say why"
    if max_slowdown is None:
        return None
    if result.speedup is None:
        return f"it could not be timed ({result.reason})"
    slowdown = _slowdown_percent(result.speedup)
    if slowdown > max_slowdown + _TIMING_NOISE:
        return f"it seems to take {slowdown:.0f}% longer, but the timings are too noisy to prove it"
    if result.has_known_end or not (result.old and result.new):
        return None
    delay = (result.new.start_up_seconds or 0) - (result.old.start_up_seconds or 0)
    allowed = max(_START_UP_NOISE, max_slowdown / 100 * (result.old.job_seconds or 0))
    if delay > allowed:
        return f"it starts {delay:.1f} seconds later, and the length of the job is not known"
    return None


def _slowdown_percent(speedup: float) -> float:
    return 100 * (1 / speedup - 1)


def _results(measurement: Measurement) -> list[Result]:
    return list(filter(None, (*measurement.results, measurement.combined)))
