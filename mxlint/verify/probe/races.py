"""Makes the engine fall behind at the end of a training loop, so that a race there shows.

With `static_shape=True`, nothing waits for a net to write its BatchNorm statistics. A checkpoint
right after the loop is then stale only if the engine is behind, which in a plain run is luck.
"""

import time
from typing import Any, Optional

from .loops import Run

_FIRST_LOOPS = 8
"""After this many stalls, only the last epoch gets one."""
_STALLED_ITERATIONS = 6
_SHORTEST_STALL, _LONGEST_STALL = 0.03, 0.2
_TRIAL_SIZE = 256


class EngineStall:
    def __init__(self, mx: Any) -> None:
        self._mx = mx
        self._stalls = 0
        self._trial_seconds: Optional[float] = None

    def after_iteration(self, run: Run, outer: Optional[Run]) -> None:
        """Stall two iterations before the end, so the last forward pass waits for an update."""
        if run.iterations_left != 2 or not run.site.first_updates or run.holds_model_loop:
            return
        if self._stalls < _FIRST_LOOPS or (outer and outer.iterations_left == 1):
            self._stalls += 1
            seconds = _STALLED_ITERATIONS * run.site.seconds / run.site.iterations
            self._occupy(min(max(seconds, _SHORTEST_STALL), _LONGEST_STALL))

    def _occupy(self, seconds: float) -> None:
        """Queue a matrix product that keeps the engine busy for about this long."""
        if self._trial_seconds is None:
            self._multiply(_TRIAL_SIZE).wait_to_read()
            start = time.process_time()
            self._multiply(_TRIAL_SIZE).wait_to_read()
            self._trial_seconds = max(time.process_time() - start, 1e-4)
        self._multiply(int(_TRIAL_SIZE * (seconds / self._trial_seconds) ** (1 / 3)))

    def _multiply(self, size: int) -> Any:
        square = self._mx.nd.ones((size, size))
        square.wait_to_read()  # so that the product starts at once, ahead of the program's steps
        return self._mx.nd.dot(square, square)
