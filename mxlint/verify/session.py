"""What `verify` and `compare` share: their options, and the frame of their report."""

from __future__ import annotations

import dataclasses
import difflib
import math
import os
import re

from mxlint.verify.bench import Bench, original_failed
from mxlint.verify.breakdown import Breakdown, study
from mxlint.verify.process import ProgramFailed
from mxlint.verify.programs import Statement
from mxlint.verify.results import Report, VerifyError
from mxlint.verify.runner import Progress, Runner

DEFAULT_BUDGET = 30.0


def make_runner(device: str, budget: float, progress: Progress | None) -> Runner:
    if os.name != "posix":
        raise VerifyError("measuring needs Linux or macOS; on Windows, use WSL")
    if not re.fullmatch(r"auto|[cg]pu(:[0-9]{1,3})?", device):
        raise VerifyError(f"the device must be auto, cpu, cpu:N, gpu or gpu:N, not {device!r}")
    if not (budget > 0 and math.isfinite(budget)):
        raise VerifyError(f"the budget must be a positive number of seconds, not {budget:g}")
    return Runner(device, budget, progress or (lambda message: None))


def break_down(runner: Runner, bench: Bench, watched: list[Statement]) -> Breakdown:
    original = bench.original
    runner.progress("finding where the time goes")
    try:
        return study(runner, original, watched)
    except ProgramFailed as failed:
        raise original_failed(failed) from None


def with_run_notes(report: Report, runner: Runner, bench: Bench) -> Report:
    notes = list(report.notes)
    if any(device["fallback"] for device in bench.original.devices):
        notes.append("The program asks for a GPU that is not there, so it ran on the CPU.")
    if runner.in_sequence:
        notes.append(
            "The two sides do not fit in memory together, so they ran one after the other."
        )
    if not bench.original.operators:
        notes.append("No MXNet operator ever ran, so there is no step to break down.")
    return dataclasses.replace(report, notes=tuple(notes))


def unified_diff(old_name: str, old: str, new_name: str, new: str) -> str:
    lines = (text.removesuffix("\n").split("\n") for text in (old, new))
    changes = difflib.unified_diff(next(lines), next(lines), old_name, new_name, lineterm="")
    return "".join(f"{line}\n" for line in changes)
