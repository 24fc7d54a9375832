"""A timed run: the program stands still at a step's end until the driver gives it a turn.

The engine is waited for at the two ends of a turn only, since a wait at every step would hide
the overlap that some fixes are about.
"""

import threading
import time
from typing import Any, Generator, Optional

from . import usage
from .channel import Channel
from .children import identity
from .events import Hooks, Observer
from .instrument import Instrumenter
from .loops import Loops, Site
from .messages import WHOLE_RUN, Ended, Ready, TakeTurns, TurnTaken
from .printing import Printing
from .profiling import LineSampler, OperatorProfiler, Study

Script = Generator[int, None, None]
"""Yields how many ticks to let pass before it goes on."""


class _TimedLoops(Loops):
    def __init__(self, turns: "Turns", task: TakeTurns) -> None:
        super().__init__(turns, task.cuts)
        self._turns = turns

    def on_entry(self, site: Site) -> None:
        site.runs_operators = True  # as the rehearsal showed
        self._turns.on_loop_entry(site)


class Turns(Observer):
    def __init__(self, task: TakeTurns, scratch: str, channel: Channel) -> None:
        super().__init__()
        self._task, self._scratch, self._channel = task, scratch, channel
        self._clock = task.clock
        self.wants_forwards = self._clock == "forward"
        self.instrumenter = Instrumenter(_TimedLoops(self, task), {task.clock, *task.cuts}, None)
        self._makes_the_steps = not task.process
        self._lock = threading.RLock()
        self._mx: Any = None
        self._script: Optional[Script] = None
        self._left = 0
        self._is_skipping = True
        if self._clock == "print":
            Printing(self)

    def adopt_process(self) -> None:
        super().adopt_process()
        self._makes_the_steps = identity() == self._task.process
        self._lock, self._script = threading.RLock(), None

    def attach(self, mx: Any, hooks: Hooks) -> None:
        self._mx, self._hooks = mx, hooks
        if self._clock == WHOLE_RUN:
            self._begin()

    def on_work(self) -> None:
        if self._script is None and ":" not in self._clock:
            self._begin()

    def on_loop_entry(self, site: Site) -> None:
        if site.name == self._clock:
            self._begin()
        if site.cut and not self._is_skipping:
            # A shortened loop would falsify the figure.
            self._channel.send_last(Ended(False, 0, {}, []))

    def on_tick(self, clock: str) -> None:
        if clock == self._clock and self._script:
            with self._lock:
                self._left -= 1
                if not self._left:
                    self._left = next(self._script)
                else:
                    self._channel.beat()

    def leave_process(self) -> None:
        if self._makes_the_steps:
            self.finish()

    def finish(self, status: int = 0) -> None:
        self.on_tick(WHOLE_RUN)
        self._channel.send_last(Ended(True, status, {}, []))

    def _begin(self) -> None:
        with self._lock:
            if self._script is None and self._makes_the_steps and self._mx:
                if not self.wants_forwards:
                    self._hooks.release_blocks()
                self._script = self._obey()
                self._left = next(self._script)

    def _settled_time(self) -> float:
        self._mx.nd.waitall()
        return time.perf_counter()

    def _obey(self) -> Script:
        self._settled_time()
        self._channel.send(Ready())
        while True:
            turn = self._channel.receive()
            self._is_skipping = turn.is_skipping
            if turn.lead:
                yield turn.lead
            self._settled_time()
            busy = usage.cpu_seconds()
            with self._study(turn.study) as study:
                start = time.perf_counter()
                yield turn.ticks
                seconds = self._settled_time() - start
            self._channel.send(
                TurnTaken(
                    seconds,
                    usage.cpu_seconds() - busy,
                    usage.memory(),
                    usage.peak_memory(),
                    study.sampled,
                    study.operators,
                )
            )

    def _study(self, name: Optional[str]) -> Study:
        if name == "operators":
            return OperatorProfiler(self._mx, self._scratch)
        return LineSampler() if name == "lines" else Study()
