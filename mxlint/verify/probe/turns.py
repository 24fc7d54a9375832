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
from .counting import CountingLoops
from .events import Hooks, Observer
from .instrument import Instrumenter
from .loops import Loops, Site
from .messages import WHOLE_RUN, Ended, Ready, TakeTurns, TurnTaken
from .printing import Printing
from .profiling import LineSampler, OperatorProfiler, Study
from .timeline import TimedLoops

Script = Generator[int, None, None]
"""Yields how many ticks to let pass before it goes on."""


class Turns(Observer):
    def __init__(self, task: TakeTurns, scratch: str, channel: Channel) -> None:
        super().__init__()
        self._task, self._scratch, self._channel = task, scratch, channel
        self._clock = task.clock
        self.wants_forwards = self._clock == "forward"
        loops: Loops
        if task.counted:
            loops = CountingLoops(self, task, scratch, self.finish)
        else:
            loops = TimedLoops(self, task, scratch, self._settled_time, self._on_loop_entry)
        self.instrumenter = Instrumenter(loops, {task.clock, *task.cuts}, None)
        self._makes_the_steps = not task.process
        self._lock = threading.RLock()
        self._mx: Any = None
        self._script: Optional[Script] = None
        self._left = 0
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

    def _on_loop_entry(self, site: Site) -> None:
        if site.name == self._clock:
            self._begin()

    def on_tick(self, clock: str) -> None:
        if clock == self._clock and self._script:
            with self._lock:
                self._left -= 1
                if not self._left:
                    self._left = next(self._script)
        self._channel.beat()

    def leave_process(self) -> None:
        if self._makes_the_steps and not self._task.to_the_end:
            self.finish()

    def finish(self, status: int = 0) -> None:
        self.on_tick(WHOLE_RUN)
        self._channel.send_last(Ended(True, status, {}, [], self._settled_time()))

    def _begin(self) -> None:
        with self._lock:
            if (
                self._script is None
                and self._makes_the_steps
                and self._mx
                and not self._task.counted
            ):
                if not self.wants_forwards:
                    self._hooks.release_blocks()
                self._script = self._obey()
                self._left = next(self._script)

    def _settled_time(self) -> float:
        if self._mx:
            self._mx.nd.waitall()
        return time.perf_counter()

    def _obey(self) -> Script:
        self._channel.send(Ready(self._settled_time()))
        while True:
            turn = self._channel.receive()
            busy = usage.cpu_seconds()
            with self._study(turn.study) as study:
                start = time.perf_counter()
                yield turn.ticks
                end = self._settled_time()
            self._channel.send(
                TurnTaken(
                    end,
                    end - start,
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
