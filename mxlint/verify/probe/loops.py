"""Runs the marked loops: counts their iterations, and cuts the long ones short."""

import collections
import contextlib
import operator
import threading
import time
from typing import Any, Dict, Iterator, List, Optional

from .events import Batches, Observer, thread
from .messages import Cut, LoopRecord

LENGTHS_KEPT = 6
_IDLE_ITERATIONS = 1000
"""A loop that has run no MXNet operator after this many iterations is no longer followed."""
_LONGEST_DRAINED = 5_000_000  # the most items that are skipped one by one to reach the last
_CHEAP_ITERATORS = ("range_iterator", "list_iterator", "tuple_iterator")


class Counters:
    """What the program has done so far, in all its threads."""

    operators = samples = updates = work = 0
    seeded_draws = 0
    """A checksum of the order in which weights were drawn from a seed that the program set."""


class Site:
    """One loop of the source, over all the times that it runs."""

    def __init__(self, name: str, cut: Optional[Cut]) -> None:
        self.name, self.cut = name, cut
        self.was_cut = self.runs_operators = self.runs_model = False
        self.can_skip = True  # its last item can be reached without computing the others
        self.lengths: List[Optional[int]] = []
        self.iterations = self.longest = self.samples = 0
        self.seconds = 0.0
        self.first_samples = self.first_updates = 0
        self.first_end: Optional[float] = None

    def record(self) -> LoopRecord:
        return LoopRecord(
            self.lengths,
            self.can_skip,
            self.iterations,
            self.seconds,
            self.samples,
            self.first_samples,
            self.first_updates,
            self.first_end,
            self.cut if self.was_cut else None,
        )


class Run:
    """One execution of a loop, from entering it to leaving it."""

    def __init__(self, site: Site, iterable: Any, is_nested: bool) -> None:
        self.site, self.is_nested = site, is_nested
        self.length, self.can_skip = _length(iterable), _can_skip(iterable)
        self.values = iterable if type(iterable) is range else None
        self.items: Optional[Iterator[Any]] = None
        self.iterations = 0
        self.is_in_iteration = self.holds_model_loop = self.was_cut = False
        self.began = self.first_iteration_end = self.last_iteration_end = time.perf_counter()
        self.work, self.operators = thread.work, Counters.operators
        self.samples, self.updates = Counters.samples, Counters.updates
        site.can_skip = site.can_skip and self.can_skip
        if len(site.lengths) < LENGTHS_KEPT:
            site.lengths.append(self.length)

    @property
    def iterations_left(self) -> int:
        """The iterations that remain, allowing for the cut. Negative if the length is unknown."""
        cut, length = self.site.cut, self.length or self.site.longest
        if not cut or (length and length <= cut.iterations):
            return length - self.iterations
        kept = cut.iterations
        if cut.keeps_last and self.can_skip:
            kept += len(_last_values(self.values, cut.iterations)) if self.values else 1
        return kept - self.iterations


class _OpenRuns(threading.local):
    def __init__(self) -> None:
        self.stack: List[Run] = []


class Loops:
    """A marked `for` calls `iterate`; a marked `while` calls `repeating` and `goes_on`."""

    def __init__(self, observer: Observer, cuts: Dict[str, Cut]) -> None:
        self._observer, self._cuts = observer, cuts
        self.sites: Dict[str, Site] = {}
        self._open = _OpenRuns()

    def forget(self) -> None:
        """Start afresh in a forked child, which is in none of its parent's loops."""
        self.sites, self._open = {}, _OpenRuns()

    def on_entry(self, site: Site) -> None:
        """The loop is about to begin."""

    def after_iteration(self, run: Run) -> None:
        """An iteration has ended. A cut that a subclass sets here takes effect at once."""
        self._observer.on_tick(run.site.name)

    def may_cut(self, run: Run) -> bool:
        """Asked when the loop has reached its cut. False lets it run on."""
        return True

    def on_exit(self, run: Run) -> None:
        """The loop has ended, or has been left."""

    def iterate(self, name: str, iterable: Any) -> Any:
        return self._items_until_cut(name, iterable) if self._follows(name) else iterable

    @contextlib.contextmanager
    def repeating(self, name: str) -> Iterator[None]:
        if not self._follows(name):
            yield
            return
        run = self._enter(name, None)
        try:
            yield
        finally:
            self._leave(run)

    def goes_on(self, name: str) -> bool:
        """Called before each test of a `while` loop's condition. False cuts the loop."""
        stack = self._open.stack
        if not stack or stack[-1].site.name != name:
            return True
        run = stack[-1]
        if run.is_in_iteration and self._end_iteration(run):
            return False
        run.is_in_iteration = True
        return True

    def _follows(self, name: str) -> bool:
        if thread.in_net or thread.in_loader or not self._observer.is_watching():
            return False
        site = self.sites.get(name)
        if site is None or site.runs_operators or site.cut:
            return True
        return site.iterations < _IDLE_ITERATIONS

    def _items_until_cut(self, name: str, iterable: Any) -> Iterator[Any]:
        """Yield the items up to the loop's cut, and then its last items if the cut keeps those."""
        run = self._enter(name, iterable)
        try:
            items = run.items = iter(iterable)
            for item in items:
                run.is_in_iteration = True
                yield item
                if self._end_iteration(run):
                    break
            else:
                return
            if run.site.cut and run.site.cut.keeps_last and run.can_skip:
                for item in _last_items(iterable, items, run.iterations):
                    run.is_in_iteration = True
                    yield item
                    self._end_iteration(run)
        finally:
            if run.is_in_iteration:  # left by `break`
                self._end_iteration(run, is_last=True)
            self._leave(run)

    def _enter(self, name: str, iterable: Any) -> Run:
        if name not in self.sites:
            self.sites[name] = Site(name, self._cuts.get(name))
        self.on_entry(self.sites[name])
        run = Run(self.sites[name], iterable, bool(self._open.stack))
        self._open.stack.append(run)
        return run

    def _leave(self, run: Run) -> None:
        stack, site = self._open.stack, run.site
        if run in stack:
            stack.remove(run)
        site.longest = max(site.longest, run.iterations)
        site.first_end = site.first_end or time.perf_counter()
        if stack and site.runs_model and run.iterations > 1:
            stack[-1].holds_model_loop = True
        self.on_exit(run)

    def _end_iteration(self, run: Run, is_last: bool = False) -> bool:
        """Count an iteration that has ended. Returns whether the loop is to be cut here."""
        site, now = run.site, time.perf_counter()
        run.is_in_iteration = False
        run.iterations += 1
        site.iterations += 1
        if run.iterations == 1:
            run.first_iteration_end = now
        if site.iterations == 1:
            site.first_samples = Counters.samples - run.samples
            site.first_updates = Counters.updates - run.updates
        site.runs_model = site.runs_model or thread.work != run.work
        site.runs_operators = site.runs_operators or Counters.operators != run.operators
        site.seconds += now - run.last_iteration_end
        site.samples += Counters.samples - run.samples
        run.last_iteration_end, run.samples = now, Counters.samples
        self.after_iteration(run)
        if is_last or site.cut is None or run.iterations < site.cut.iterations:
            return False
        kept = site.cut.iterations + (site.cut.keeps_last and run.can_skip)
        if (run.length is not None and run.length <= kept) or not self.may_cut(run):
            return False
        site.was_cut = run.was_cut = True
        return True


def _last_values(values: range, done: int) -> List[Any]:
    """The last values that a range cut after `done` items still gives: 999, 1000, 1233 of 1234."""
    rest = values[done:]
    if done < 10 or rest.step != 1 or len(rest) < 2 or rest[-1] < 10:
        return list(rest[-1:])
    # What is done every 100 or 1000 steps happens at a round number, or just before it.
    unit = 10 ** (len(str(rest[-1])) - 1)
    roundest = rest[-1] // unit * unit
    return sorted({value for value in (roundest - 1, roundest, rest[-1]) if value in rest})


def _last_items(iterable: Any, items: Iterator[Any], done: int) -> List[Any]:
    if type(iterable) is range:
        return _last_values(iterable, done)
    thread.is_skipping = True
    try:
        return list(collections.deque(items, 1))
    finally:
        thread.is_skipping = False


def _wrapped(iterable: Any) -> Optional[List[Any]]:
    """The iterables inside an `enumerate`, a `zip` or a progress bar. None for anything else."""
    if type(iterable) in (enumerate, zip):
        return [each for each in iterable.__reduce__()[1] if not isinstance(each, int)]
    if type(iterable).__module__.startswith("tqdm") and hasattr(iterable, "iterable"):
        return [iterable.iterable]
    return None


def _length(iterable: Any) -> Optional[int]:
    inner = _wrapped(iterable)
    if inner is not None:
        lengths = [_length(each) for each in inner]
        return None if None in lengths else min(filter(None, lengths), default=0)
    try:
        hint = operator.length_hint(iterable, -1)
    except Exception:  # the program's own __len__ may raise anything
        return None
    return None if hint < 0 else hint


def _can_skip(iterable: Any) -> bool:
    """Whether the last item can be reached cheaply, without computing the items before it."""
    inner = _wrapped(iterable)
    if inner is not None:
        return all(_can_skip(each) and (_length(each) or 0) < _LONGEST_DRAINED for each in inner)
    loader = iterable.loader if isinstance(iterable, Batches) else iterable
    if type(loader).__module__ == "mxnet.gluon.data.dataloader":
        is_native = getattr(loader, "_mx_iter", None) or getattr(loader, "auto_reload", False)
        return not is_native and _length(loader) is not None
    kind = type(iterable)
    is_numpy_array = kind.__module__ == "numpy" and kind.__name__ == "ndarray"
    return kind in (range, list, tuple) or kind.__name__ in _CHEAP_ITERATORS or is_numpy_array
