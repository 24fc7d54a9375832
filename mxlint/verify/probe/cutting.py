"""Finds the long loops of a program while it runs, and cuts them short."""

import contextlib
import functools
import json
import os
import re
import time
from typing import Dict, Optional

from .events import Observer
from .instrument import Instrumenter
from .loops import Counters, Loops, Run
from .messages import Cut, Rehearse
from .races import EngineStall

JOURNAL = "journal"
"""A file in the scratch folder: when each statement first ran, and each loop was first cut."""
_PATIENCE = 4
_BUILDS_MODELS = re.compile(rb"gluon|\bModule\b|bind\(")


class Journal(Dict[str, None]):
    """Notes when each key is first looked up, in a file that forked workers write to as well."""

    def __init__(self, scratch: str) -> None:
        self._file = os.open(os.path.join(scratch, JOURNAL), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def __missing__(self, key: str) -> None:
        self[key] = None
        with contextlib.suppress(OSError):  # a daemon closes every descriptor
            os.write(self._file, json.dumps([key, time.perf_counter()]).encode() + b"\n")


class CuttingLoops(Loops):
    """Sets a cut on each loop that outlasts its allowance. Later runs are given these cuts."""

    def __init__(self, observer: Observer, task: Rehearse, scratch: str) -> None:
        super().__init__(observer, task.cuts)
        self._task, self._journal = task, Journal(scratch)
        self.instrumenter = Instrumenter(self, None, self._journal)
        self.stall: Optional[EngineStall] = None

    def may_build_model(self) -> bool:
        """No net has run yet, but the program's sources suggest that one will."""
        return not Counters.work and any(map(_builds_model, self.instrumenter.sources))

    def after_pass(self, run: Run) -> None:
        site, task = run.site, self._task
        if site.runs_operators and site.cut is None and task.allowance:
            keeps_last = task.may_skip and site.can_skip
            fewest = (2 if run.holds_model_loop else 3) - keeps_last
            is_due = run.passes >= max(fewest, site.longest) and self._is_overdue(run)
            if is_due and site.name not in task.uncut:
                site.cut = Cut(run.passes, keeps_last)
                self._journal[site.name]
        if self.stall:
            self.stall.after_pass(run, next(reversed(self._open.stack[:-1]), None))
        super().after_pass(run)

    def _is_overdue(self, run: Run) -> bool:
        allowance = self._task.allowance
        if not run.site.runs_model and self.may_build_model():
            allowance = self._task.deadline / 2  # the loop probably prepares the data
        # A first pass may be slow for its own reasons, unless it is a whole epoch.
        start, passes = (
            (run.began, run.passes)
            if run.holds_model_loop
            else (run.first_pass_end, run.passes - 1)
        )
        elapsed = run.last_pass_end - start
        if elapsed < _PATIENCE * allowance and self._awaits_code(run, elapsed / max(1, passes)):
            return False
        if run.length is None:
            return elapsed > allowance * (1.5 if run.is_nested else 1)
        is_long = elapsed * run.length > 2 * allowance * passes
        share = 0.5 if run.is_nested and run.site.runs_model else 1
        return is_long and elapsed > allowance * share and run.passes < run.length

    def _awaits_code(self, run: Run, pass_seconds: float) -> bool:
        """Whether a few more passes may run a statement that has not run yet."""
        longest = _PATIENCE * self._task.allowance
        return any(
            place not in self._journal and (period or 0) * pass_seconds < longest
            for place, period in self.instrumenter.occasional.get(run.site.name, ())
        )


@functools.lru_cache(None)
def _builds_model(source: bytes) -> bool:
    return bool(_BUILDS_MODELS.search(source))
