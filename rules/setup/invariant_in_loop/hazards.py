"""What may go wrong when all steps share one array."""

from __future__ import annotations

from collections.abc import Iterator

from mxlint import knowledge
from mxlint.analysis.arrays import devices
from mxlint.analysis.events import Event, Within
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.nets.training import backward_passes
from mxlint.analysis.program import Program, once_per_program


@once_per_program
def graphs_may_overlap(program: Program) -> bool:
    """Whether two `autograd.record()` graphs may be waiting for their backward passes at once.

    A backward pass clears autograd's record on each constant in its graph. The second backward pass
    then fails, unless each graph got the constant through its own `detach()`.
    """
    roots = (each for each in program.activations if each.parent is None)
    managed = (frame for root in roots for frame in program.frames_in(root, Within))
    recordings = [each for each in managed if knowledge.RECORD in each.managers]
    if program.find("call", "mxnet.autograd.set_recording"):
        return True
    backwards = backward_passes(program)
    if not recordings or len(backwards) != len(recordings):
        return bool(recordings)
    next_starts = [*(each.index for each in recordings[1:]), len(program.events)]
    return not all(
        recording.index <= backward.index < next_start and backward.frame.branch is recording.branch
        for recording, backward, next_start in zip(recordings, backwards, next_starts, strict=True)
    )


def device_hazards(program: Program, uses: list[Event]) -> Iterator[Hazard]:
    """Where the default device may vary. An array made without `ctx` goes to that device."""
    for use in uses:
        if devices.default_devices(program, use):
            yield hazard(use, "silent", "is made on a default device that the program chooses")
    for change in devices.default_device_changes(program):
        yield hazard(change, "doubt", "does not change the device that the array belongs on")
