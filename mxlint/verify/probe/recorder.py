"""The first, untimed run: note every clock's ticks and all results, until there is enough."""

import collections
import contextlib
import re
import sys
import threading
import time
from typing import Any, Iterator

from .channel import Channel
from .events import Hooks, Observer, definers
from .instrument import Instrumenter
from .observations import Observations
from .patching import Function, wrap

MOST_TICKS = 20000
FEWEST_STEPS, GOOD_STEPS = 6, 100
_PRINTS = re.compile(rb"\bprint\(|\.info\(")
_BUILDS_MODELS = re.compile(rb"gluon|\bModule\b|bind\(")
# A guess, for programs that fill queues of their own.
_PREFETCHED_BY_THREADS = 8


class Recorder(Observer):
    def __init__(self, spec: Any, channel: Channel, instrumenter: Instrumenter) -> None:
        super().__init__()
        self._spec, self._channel, self._instrumenter = spec, channel, instrumenter
        self._observations = Observations(self)
        self._mx: Any = None
        self._ticks: dict[str, list[float]] = collections.defaultdict(list)
        self._counts: collections.Counter[str] = collections.Counter()
        self._operators = 0
        self._operators_by_loop: dict[str, int] = {}
        self._working_loops: set[str] = set()
        self._first_loop_work: float | None = None
        self._next_check = 0.0
        self._has_threads = False
        self._reached: dict[int, float] = {}
        self._in_watched = 0
        self._adopted = False
        self._uses: list[float] = []

    def attach(self, mx: Any, hooks: Hooks, devices: Any) -> None:
        self._mx, self._hooks = mx, hooks
        self._observations.attach(mx, hooks)
        library = mx.base._LIB
        for name in ("MXImperativeInvoke", "MXImperativeInvokeEx", "MXNetFuncCall"):
            wrap(library, name, self._operator, optional=True)
        wrap(mx.nd.NDArray, "__init__", self._operator)  # builds with Cython bypass the library
        wrap(mx.gluon.data.DataLoader, "__init__", self._adopt)
        wrappers = {"hybridize": self._adopt, "__call__": self._use, "_call_cached_op": self._use}
        for name, wrapper in wrappers.items():
            for owner in definers(mx.gluon.Block, name):
                wrap(owner, name, wrapper)

    def _operator(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        self._operators += 1
        return original(*args, **kwargs)

    def _adopt(self, original: Function, made: Any, *args: Any, **kwargs: Any) -> Any:
        """A net or loader that a watched statement sets up matters only once it is used."""
        result = original(made, *args, **kwargs)
        if self._in_watched and self._spec["is_changed"]:
            self._adopted = vars(made)["_mxlint_adopted"] = True
        return result

    def _use(self, original: Function, block: Any, *args: Any, **kwargs: Any) -> Any:
        self._note_use(block)
        return original(block, *args, **kwargs)

    def _note_use(self, used: Any) -> None:
        if "_mxlint_adopted" in vars(used):
            self._uses[1:] = [time.perf_counter()] * (1 if self._uses else 2)

    @contextlib.contextmanager
    def on_statement(self, index: int) -> Iterator[None]:
        self._reached.setdefault(index, time.perf_counter())
        is_simple = self._spec["watched"][index][3]
        self._in_watched += is_simple
        try:
            yield
        finally:
            self._in_watched -= is_simple

    def on_output(self, net: Any, inputs: Any, outputs: Any) -> None:
        self._observations.output(net, inputs, outputs)
        self._channel.beat()

    def on_batch(self, loader: Any, batch: Any) -> None:
        self._note_use(loader)
        self._observations.batch(batch)

    def before_update(self, module: Any) -> None:
        self._observations.before_update(module)

    def on_loop(self, name: str) -> None:
        if not self.is_main():
            return
        last, self._operators_by_loop[name] = self._operators_by_loop.get(name), self._operators
        if last is None:
            return  # the first pass begins, and no step has ended yet
        if last != self._operators and not self._hooks.in_loader:
            self._working_loops.add(name)
            self._first_loop_work = self._first_loop_work or time.perf_counter()
        self.on_tick(name)

    def on_tick(self, clock: str) -> None:
        now = time.perf_counter()
        self._counts[clock] += 1
        if self._counts[clock] <= MOST_TICKS:
            self._ticks[clock].append(now)
        if now > self._next_check and (clock in self._working_loops or ":" not in clock):
            self._mx.nd.waitall()  # a loop that never waits would queue work without end
            self._next_check = time.perf_counter() + 0.02
            self._channel.beat()
            self._has_threads = self._has_threads or _has_helpers()
            if self._has_enough(now):
                self._send(is_finished=False)

    def _has_enough(self, now: float) -> bool:
        seconds, patience = float(self._spec["seconds"]), float(self._spec["patience"])
        steps = max(self._counts["step"], self._counts["forward"])
        starts = [self._ticks[clock][0] for clock in ("step", "forward") if self._counts[clock]]
        if not starts:
            # Loops alone may be the whole program, or may only prepare its data.
            wait = patience if self._in_sources(_BUILDS_MODELS) else 1.5 * seconds
            return now - (self._first_loop_work or now) > max(seconds, wait)
        elapsed = now - min(starts)
        if elapsed < seconds or steps < self._spec["steps"]:
            return False
        if elapsed > patience:
            return steps >= 3
        printed = self._observations.printed
        awaits_print = not (printed and printed[-1][0] > min(starts)) and self._in_sources(_PRINTS)
        if steps < FEWEST_STEPS or (elapsed < 2 * seconds and (awaits_print or steps < GOOD_STEPS)):
            return False
        reached = [self._reached.get(index, now) for index in range(self._spec["awaited"])]
        if self._spec["awaits_use"] or self._adopted:
            reached.append(self._uses[0] if self._uses else now)
        return all(now - when > seconds / 2 for when in reached)

    def _in_sources(self, pattern: Any) -> bool:
        return any(map(pattern.search, self._instrumenter.sources))

    def finish(self) -> None:
        if self._mx:
            self._mx.nd.waitall()  # an operator's failure surfaces only here
        self._send(is_finished=True)

    def _send(self, is_finished: bool) -> None:
        end = time.perf_counter()
        self._observations.close(is_finished)
        clocks = [name for name in self._counts if ":" not in name or name in self._working_loops]
        prefetch = self._hooks.prefetch if self._mx else 0
        self._channel.send_last(
            "recording",
            finished=is_finished,
            end=end,
            operators=self._operators,
            ticks={name: self._ticks[name] for name in clocks},
            counts={name: self._counts[name] for name in clocks},
            headers={name: self._instrumenter.headers[name] for name in clocks if ":" in name},
            streams=self._observations.streams,
            parameters=self._observations.parameters,
            printed=self._observations.printed,
            reached=list(self._reached.items()),
            adopted=self._adopted,
            uses=self._uses,
            prefetch=prefetch or (_PREFETCHED_BY_THREADS if self._has_threads else 0),
        )


def _has_helpers() -> bool:
    processes = sys.modules.get("multiprocessing.process")
    return threading.active_count() > 1 or bool(getattr(processes, "_children", None))
