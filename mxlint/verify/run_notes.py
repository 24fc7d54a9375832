"""Adds the notes about a whole run, such as a fall-back to the CPU, to its measurement."""

from __future__ import annotations

import dataclasses

from mxlint.verify.launch.runner import Runner
from mxlint.verify.rehearsal.rehearse import Rehearsal
from mxlint.verify.results import Measurement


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
