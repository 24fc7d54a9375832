"""Runs the marked loops: counts their passes, and cuts the long ones short."""

import collections
import contextlib
import operator
import threading
import time
from typing import Any, Dict, Iterator, List, Optional

from .events import Batches, Observer, thread
from .messages import Cut, LoopRecord

LENGTHS_KEPT = 6
_IDLE_PASSES = 1000
_LONGEST_DRAINED = 5_000_000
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
        self.can_skip = True
        self.lengths: List[Optional[int]] = []
        self.passes = self.longest = self.samples = 0
        self.seconds = 0.0
        self.first_pass = (0, 0)
        self.first_end: Optional[float] = None

    def record(self) -> LoopRecord:
        samples, updates = self.first_pass
        return LoopRecord(
            self.lengths,
            self.can_skip,
            self.passes,
            self.seconds,
            self.samples,
            samples,
            updates,
            self.first_end,
            self.cut if self.was_cut else None,
        )


class Run:
    """One time that a loop runs."""

    def __init__(self, site: Site, iterable: Any, is_nested: bool) -> None:
        self.site, self.is_nested = site, is_nested
        self.length, self.can_skip = _length(iterable), _can_skip(iterable)
        self.values = iterable if type(iterable) is range else None
        self.items: Optional[Iterator[Any]] = None
        self.passes = 0
        self.is_in_pass = self.holds_model_loop = self.was_cut = False
        self.began = self.first_pass_end = self.last_pass_end = time.perf_counter()
        self.work = thread.work
        self.operators, self.samples, self.updates = (
            Counters.operators,
            Counters.samples,
            Counters.updates,
        )
        site.can_skip = site.can_skip and self.can_skip
        if len(site.lengths) < LENGTHS_KEPT:
            site.lengths.append(self.length)

    @property
    def passes_left(self) -> int:
        """As far as is known; negative if it is not."""
        cut, length = self.site.cut, self.length or self.site.longest
        if not cut or (length and length <= cut.passes):
            return length - self.passes
        last = _last_values(self.values, cut.passes) if self.values else [None]
        return cut.passes + len(last) * (cut.keeps_last and self.can_skip) - self.passes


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
        """A forked child is in none of its parent's loops."""
        self.sites, self._open = {}, _OpenRuns()

    def on_entry(self, site: Site) -> None:
        """The loop is about to make its first pass."""

    def after_pass(self, run: Run) -> None:
        """Called before the cut is looked at, so it may set one."""
        self._observer.on_tick(run.site.name)

    def may_cut(self, run: Run) -> bool:
        """The loop has reached its cut."""
        return True

    def on_exit(self, run: Run) -> None:
        """The loop has ended, or has been left."""

    def iterate(self, name: str, iterable: Any) -> Any:
        return self._passes(name, iterable) if self._follows(name) else iterable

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
        stack = self._open.stack
        if not stack or stack[-1].site.name != name:
            return True
        run = stack[-1]
        if run.is_in_pass and self._end_pass(run):
            return False
        run.is_in_pass = True
        return True

    def _follows(self, name: str) -> bool:
        if thread.in_net or thread.in_loader or not self._observer.is_watching():
            return False
        site = self.sites.get(name)
        return not site or bool(site.runs_operators or site.cut or site.passes < _IDLE_PASSES)

    def _passes(self, name: str, iterable: Any) -> Iterator[Any]:
        run = self._enter(name, iterable)
        try:
            items = run.items = iter(iterable)
            for item in items:
                run.is_in_pass = True
                yield item
                if self._end_pass(run):
                    break
            else:
                return
            if run.site.cut and run.site.cut.keeps_last and run.can_skip:
                for item in _last_items(iterable, items, run.passes):
                    run.is_in_pass = True
                    yield item
                    self._end_pass(run)
        finally:
            if run.is_in_pass:  # left by `break`
                self._end_pass(run, is_last=True)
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
        site.longest = max(site.longest, run.passes)
        site.first_end = site.first_end or time.perf_counter()
        if stack and site.runs_model and run.passes > 1:
            stack[-1].holds_model_loop = True
        self.on_exit(run)

    def _end_pass(self, run: Run, is_last: bool = False) -> bool:
        """Whether the loop is to be cut here."""
        site, now = run.site, time.perf_counter()
        run.is_in_pass = False
        run.passes += 1
        site.passes += 1
        if run.passes == 1:
            run.first_pass_end = now
        if site.passes == 1:
            site.first_pass = (Counters.samples - run.samples, Counters.updates - run.updates)
        site.runs_model = site.runs_model or thread.work != run.work
        site.runs_operators = site.runs_operators or Counters.operators != run.operators
        site.seconds += now - run.last_pass_end
        site.samples += Counters.samples - run.samples
        run.last_pass_end, run.samples = now, Counters.samples
        self.after_pass(run)
        if is_last or site.cut is None or run.passes < site.cut.passes:
            return False
        kept = site.cut.passes + (site.cut.keeps_last and run.can_skip)
        if (run.length is not None and run.length <= kept) or not self.may_cut(run):
            return False
        site.was_cut = run.was_cut = True
        return True


def _last_values(values: range, done: int) -> List[Any]:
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
    """What an `enumerate`, a `zip` or a progress bar draws from."""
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
