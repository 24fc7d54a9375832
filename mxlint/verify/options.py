"""The options of `verify` and `compare`. `mxlint.api` and docs/api.md describe each one."""

from __future__ import annotations

import math
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

from mxlint.verify.environment import find_python
from mxlint.verify.isolation.allowance import Hosts
from mxlint.verify.isolation.policy import Isolation
from mxlint.verify.launch.piped_input import PipedInput
from mxlint.verify.launch.programs import UserProgram, find_program
from mxlint.verify.launch.runner import Progress, Runner
from mxlint.verify.results import VerifyError

DEFAULT_BUDGET = 30.0


@dataclass(frozen=True, kw_only=True)
class Options:
    # What to run.
    arguments: Sequence[str] = ()
    python: str | os.PathLike[str] | None = None
    module: bool = False
    input_shapes: Sequence[Sequence[int]] = ()
    train: bool = False
    stdin: IO[Any] | None = None
    # How to run it.
    device: str | None = None
    budget: float = DEFAULT_BUDGET
    time_limit: float | None = None
    progress: Progress | None = None
    allow_network: Hosts = False
    allow_unguarded: bool = False
    # For `verify` only.
    select: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    mxnet_version: str | None = None
    fix: bool = False
    unsafe_fixes: bool = False
    # For `compare` only.
    new_python: str | os.PathLike[str] | None = None
    rev: str | None = None
    profile: bool = True

    def program(self, target: str, python: str | os.PathLike[str] | None = None) -> UserProgram:
        """The program that `target` names. `python` overrides the option of that name."""
        return find_program(
            target,
            find_python(python or self.python),
            self.arguments,
            is_module=self.module,
            input_shapes=self.input_shapes,
            train=self.train,
            stdin=self._piped_input,
        )

    @cached_property
    def _piped_input(self) -> PipedInput | None:
        """Standard input can be read only once, so all programs share one copy."""
        return PipedInput.of(self.stdin)

    def runner(self, default_device: str | None = None) -> Runner:
        """Starts the time limit. Raises VerifyError for a bad option."""
        isolation = Isolation(self.allow_network, self.allow_unguarded)
        device = self.device or default_device or "auto"
        if os.name != "posix":
            raise VerifyError("measuring needs Linux or macOS; on Windows, use WSL")
        if not re.fullmatch(r"auto|[cg]pu(:[0-9]{1,3})?", device):
            raise VerifyError(f"the device must be auto, cpu, cpu:N, gpu or gpu:N, not {device!r}")
        for name, value in (("budget", self.budget), ("time limit", self.time_limit)):
            if value is not None and not (value > 0 and math.isfinite(value)):
                raise VerifyError(f"the {name} must be a positive number of seconds, not {value:g}")
        stop_time = time.monotonic() + (self.time_limit or math.inf)
        progress = self.progress or (lambda message: None)
        return Runner(device, self.budget, progress, stop_time=stop_time, isolation=isolation)
