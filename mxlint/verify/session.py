"""What `verify` and `compare` share: their options, and the notes on a whole run."""

from __future__ import annotations

import dataclasses
import math
import os
import re
import time

from mxlint.verify.isolation.policy import Isolation
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.results import Measurement, VerifyError
from mxlint.verify.runner import Progress, Runner

DEFAULT_BUDGET = 30.0


def make_runner(
    device: str,
    budget: float,
    progress: Progress | None,
    isolation: Isolation,
    time_limit: float | None = None,
) -> Runner:
    if os.name != "posix":
        raise VerifyError("measuring needs Linux or macOS; on Windows, use WSL")
    if not re.fullmatch(r"auto|[cg]pu(:[0-9]{1,3})?", device):
        raise VerifyError(f"the device must be auto, cpu, cpu:N, gpu or gpu:N, not {device!r}")
    for name, seconds in (("budget", budget), ("time limit", time_limit)):
        if seconds is not None and not (seconds > 0 and math.isfinite(seconds)):
            raise VerifyError(f"the {name} must be a positive number of seconds, not {seconds:g}")
    stop_time = time.monotonic() + (time_limit or math.inf)
    return Runner(
        device, budget, progress or (lambda message: None), stop_time=stop_time, isolation=isolation
    )


def with_run_notes(measurement: Measurement, runner: Runner, original: Rehearsal) -> Measurement:
    notes = [*measurement.notes, *runner.isolation.notes()]
    if any(device.is_fallback for device in original.devices):
        notes.append("The program asks for a GPU that is not there, so it ran on the CPU.")
    if runner.in_sequence:
        notes.append(
            "Two copies of the program cannot run side by side (they compete for memory, a port "
            "or a lock), so they ran one after the other."
        )
    if not runner.enforces_determinism:
        notes.append("An operator has no deterministic form, so results were compared with noise.")
    elif runner.keeps_tuning:
        notes.append("An operator needs cuDNN's tuning, so results were compared with noise.")
    if not original.record.operators:
        notes.append("No MXNet operator ever ran, so there is no step to break down.")
    isolation = runner.isolation.describe()
    old, new = measurement.environment, measurement.new_environment
    return dataclasses.replace(
        measurement,
        notes=tuple(notes),
        environment=dataclasses.replace(old, isolation=isolation),
        new_environment=new and dataclasses.replace(new, isolation=isolation),
    )
