"""Makes the engine fall behind at the end of a training loop, so that a race there shows.

With `static_shape=True`, nothing waits for a net to write its BatchNorm statistics. A checkpoint
right after the loop is then stale only if the engine is behind, which in a plain run is luck.
"""

import time
from typing import Any, Optional

from .loops import Run

_FIRST_LOOPS = 8
_SHORTEST_STALL, _LONGEST_STALL = 0.03, 0.2
_TRIAL_SIZE = 256


class EngineStall:
    def __init__(self, mx: Any) -> None:
        self._mx = mx
        self._stalls = 0
        self._trial_seconds: Optional[float] = None

    def after_pass(self, run: Run, outer: Optional[Run]) -> None:
        """Two passes before the end: the last forward pass then waits for the update before it."""
        if run.passes_left != 2 or not run.site.first_pass[1] or run.holds_model_loop:
            return
        if self._stalls < _FIRST_LOOPS or (outer and outer.passes_left == 1):
            self._stalls += 1
            pass_seconds = run.site.seconds / run.site.passes
            self._occupy(min(max(6 * pass_seconds, _SHORTEST_STALL), _LONGEST_STALL))

    def _occupy(self, seconds: float) -> None:
        if self._trial_seconds is None:
            self._multiply(_TRIAL_SIZE).wait_to_read()
            start = time.process_time()
            self._multiply(_TRIAL_SIZE).wait_to_read()
            self._trial_seconds = max(time.process_time() - start, 1e-4)
        self._multiply(int(_TRIAL_SIZE * (seconds / self._trial_seconds) ** (1 / 3)))

    def _multiply(self, size: int) -> Any:
        square = self._mx.nd.ones((size, size))
        square.wait_to_read()  # or the product would queue behind the steps that it is to hold up
        return self._mx.nd.dot(square, square)
