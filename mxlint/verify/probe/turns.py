"""A timed run: the program stands still at a step's end until the driver gives it a turn.

The engine is waited for at the two ends of a turn only, since a wait at every step would hide
the overlap that some fixes are about.
"""

import contextlib
import time
from typing import Any, Generator, Iterator

from . import usage
from .channel import Channel
from .events import Hooks, Observer
from .instrument import Instrumenter
from .profiling import OperatorProfile, Sampler

Script = Generator[int, None, None]
"""Yields how many steps to let pass before it goes on."""


class Turns(Observer):
    def __init__(self, spec: Any, channel: Channel, instrumenter: Instrumenter) -> None:
        super().__init__()
        self._spec, self._channel = spec, channel
        self._clock = spec["clock"]
        self.wants_forwards = self._clock == "forward"
        self._script: Script | None = None
        self._left = 0
        self._fenced: dict[int, float] | None = None
        self._fence_open = False

    def attach(self, mx: Any, hooks: Hooks, devices: Any) -> None:
        self._mx, self._hooks, self._devices = mx, hooks, devices
        if self._clock == "program":
            self._begin()

    def on_work(self) -> None:
        if self._script is None and ":" not in self._clock:
            self._begin()

    def on_loop(self, name: str) -> None:
        if self.is_main():
            if self._script is None:
                self._begin()
            else:
                self.on_tick(name)

    def on_tick(self, clock: str) -> None:
        if clock == self._clock and self._script:
            self._left -= 1
            if not self._left:
                self._left = next(self._script)
            else:
                self._channel.beat()

    def finish(self) -> None:
        self.on_tick("program")
        self._channel.send_last("finished")

    @contextlib.contextmanager
    def on_statement(self, index: int) -> Iterator[None]:
        """Charge a statement for the work that it queues, too."""
        fenced, is_simple = self._fenced, self._spec["watched"][index][3]
        if fenced is None or not is_simple or self._fence_open or not self.is_main():
            yield
            return
        start, self._fence_open = self._settled_time(), True
        try:
            yield
        finally:
            self._fence_open = False
            fenced[index] = fenced.get(index, 0.0) + self._settled_time() - start

    def _begin(self) -> None:
        if not self.wants_forwards:
            self._hooks.release_blocks()
        self._script = self._obey()
        self._left = next(self._script)

    def _settled_time(self) -> float:
        self._mx.nd.waitall()
        return time.perf_counter()

    def _obey(self) -> Script:
        self._settled_time()
        self._channel.send("ready")
        while True:
            order = self._channel.receive()
            if order["lead"]:
                yield order["lead"]
            answer: dict[str, Any] = {}
            self._settled_time()
            busy = usage.cpu_seconds()
            start = time.perf_counter()
            with self._instrument(order["study"], answer):
                yield order["steps"]
                seconds = self._settled_time() - start
            self._channel.send(
                "turn",
                seconds=seconds,
                cpu_seconds=usage.cpu_seconds() - busy,
                memory=usage.memory(),
                peak_memory=usage.peak_memory(),
                study=answer,
            )

    def _instrument(self, study: "str | None", answer: "dict[str, Any]") -> Any:
        if study == "split":
            return Sampler(self._hooks, self._spec["watched"], answer)
        if study == "operators":
            return OperatorProfile(self._mx, self._spec["scratch"], answer)
        return self._fencing(answer) if study == "statements" else contextlib.ExitStack()

    @contextlib.contextmanager
    def _fencing(self, answer: "dict[str, Any]") -> Iterator[None]:
        self._fenced = {}
        yield
        answer["statements"], self._fenced = list(self._fenced.items()), None
