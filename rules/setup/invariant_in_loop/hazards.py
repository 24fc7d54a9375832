"""What an array that is made once, and then shared by all steps, has to suit."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.arrays import devices
from mxlint.analysis.events import Event, Within
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.program import Program, once_per_program


@once_per_program
def graphs_may_overlap(program: Program) -> bool:
    """Whether a recorded graph may still wait for its backward pass while another has one.

    A backward pass clears what autograd has noted on each constant of its graph. The other pass
    then fails, unless each graph was given the constant through a `detach()` of its own.
    """
    roots = (each for each in program.activations if each.parent is None)
    managed = (frame for root in roots for frame in program.frames_in(root, Within))
    recordings = [each for each in managed if knowledge.RECORD in each.managers]
    if program.find("call", "mxnet.autograd.set_recording"):
        return True
    passes = [
        *program.find("method", "backward"),
        *program.find("call", "mxnet.autograd.backward", "mxnet.autograd.grad"),
    ]
    passes.sort(key=lambda each: each.index)
    if not recordings or len(passes) != len(recordings):
        return bool(recordings)
    next_starts = [*(each.index for each in recordings[1:]), len(program.events)]
    return not all(
        recording.index <= backward.index < next_start and backward.frame.branch is recording.branch
        for recording, backward, next_start in zip(recordings, passes, next_starts, strict=True)
    )


def device_hazards(program: Program, uses: list[Event]) -> Iterator[Hazard]:
    """An array that is made without a device goes to the default one of the moment."""
    for use in uses:
        if devices.default_devices(program, use):
            yield hazard(use, "silent", "is made on a default device that the program chooses")
    for change in devices.default_device_changes(program):
        yield hazard(change, "doubt", "does not change the device that the array belongs on")
