"""Finds out how many passes a loop would make, where its iterable does not say."""

import collections
import math
import time
from typing import Any, Callable, Dict, Iterator, List, Tuple

from .events import Observer, thread
from .loops import Loops, Run
from .messages import Count, TakeTurns
from .timeline import Timeline

_FEWEST_READINGS = 3


class _Gap:
    """Between the two sides of a comparison that ends a loop, such as `step < args.steps`."""

    def __init__(self) -> None:
        self.left: Any = None
        self.readings: List[int] = []

    def passes_left(self) -> float:
        """Only a gap that closes with every pass is a counter's."""
        sizes = [abs(each) for each in self.readings]
        if len(sizes) < _FEWEST_READINGS or any(b >= a for a, b in zip(sizes, sizes[1:])):
            return math.inf
        return sizes[-1] * (len(sizes) - 1) / (sizes[0] - sizes[-1])


class CountingLoops(Loops):
    """At its cut, a `for` is drained without running its body, and a `while` goes on."""

    def __init__(
        self, observer: Observer, task: TakeTurns, scratch: str, on_done: Callable[[], None]
    ) -> None:
        super().__init__(observer, task.cuts)
        self._waiting = dict(task.counted)
        self._timeline, self._on_done = Timeline(scratch), on_done
        self._gaps: Dict[Tuple[Run, str], _Gap] = collections.defaultdict(_Gap)
        self._deadlines: Dict[Run, float] = {}

    def compared(self, loop: str, place: str, is_left: bool, value: Any) -> Any:
        """Each side of such a comparison passes through here."""
        run = next((each for each in self._open.stack if each.site.name == loop), None)
        if run and loop in self._waiting:
            gap = self._gaps[run, place]
            if is_left:
                gap.left = value
            elif all(type(each) is int for each in (gap.left, value)):
                gap.readings.append(value - gap.left)
        return value

    def may_cut(self, run: Run) -> bool:
        name = run.site.name
        if name not in self._waiting:
            return True
        gaps = (gap.passes_left() for (owner, _), gap in self._gaps.items() if owner is run)
        bound = min(run.passes + min(gaps, default=math.inf), run.length or math.inf)
        deadline = self._deadlines.setdefault(run, time.perf_counter() + self._waiting[name])
        if bound < math.inf:
            self._note(name, round(bound), is_exact=True)
        elif run.items is not None:
            rest, is_exact = _count(run.items, deadline)
            self._note(name, run.passes + rest, is_exact)
        elif time.perf_counter() > deadline:
            self._note(name, run.passes, is_exact=False)
        return name not in self._waiting

    def on_exit(self, run: Run) -> None:
        if run in self._deadlines and run.site.name in self._waiting:
            self._note(run.site.name, run.passes, is_exact=True)

    def _note(self, loop: str, passes: int, is_exact: bool) -> None:
        self._timeline.add(Count(loop, passes, is_exact))
        del self._waiting[loop]
        if not self._waiting:
            self._on_done()


def _count(items: Iterator[Any], deadline: float) -> Tuple[int, bool]:
    count = 0
    was_inside, thread.in_loader = thread.in_loader, True  # these batches are no steps
    try:
        for count, _ in enumerate(items, 1):
            if time.perf_counter() > deadline:
                return count, False
    finally:
        thread.in_loader = was_inside
    return count, True
