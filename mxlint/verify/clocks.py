"""Chooses what counts as one step, such that a step is the same work in both programs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from mxlint.verify.programs import shown
from mxlint.verify.recording import Recording

WHOLE_RUN = "program"
FEWEST_STEPS = 2
ENOUGH_STEPS = 8


class Clock(NamedTuple):
    """A step is `stride` ticks of the probe's clock of this name."""

    name: str
    stride: int = 1

    def step_at(self, recording: Recording, time: float) -> int:
        return recording.step_at(self.name, time) // self.stride

    def steps_seen(self, recording: Recording) -> int:
        return 1 if self.name == WHOLE_RUN else self.step_at(recording, math.inf)

    def total(self, recording: Recording) -> int:
        return recording.counts.get(self.name, 0) // self.stride


@dataclass(frozen=True)
class Pacing:
    old: Clock
    new: Clock
    skip: int = 0
    """Steps before the code in question first runs."""

    def describe(self) -> str | None:
        """What a step is, where it is not the obvious thing."""
        if self.old.name == WHOLE_RUN:
            return "No repeated step was found, so the whole run after `import mxnet` was timed."
        if self.old.name.startswith("loop:"):
            _, line, path = self.old.name.split(":", 2)
            return f"A step is one pass of the loop at {shown(path)}:{line}."
        if self.old.stride != self.new.stride:
            return (
                f"A step is {self.old.stride} of the old batches, or {self.new.stride} of the new."
            )
        return None


class Activity(NamedTuple):
    """From when, and until when if that is known, the changed code ran in one recording."""

    recording: Recording
    first: float
    last: float = math.inf


def choose_pacing(
    old: Recording, new: Recording, activity: Activity | None = None
) -> Pacing | None:
    for mine, theirs in _candidates(old, new):
        seen = min(mine.steps_seen(old), theirs.steps_seen(new))
        skip = 0
        if activity:
            clock = mine if activity.recording is old else theirs
            skip = clock.step_at(activity.recording, activity.first)
            if clock.step_at(activity.recording, activity.last) <= skip:
                continue  # it would be over before any timed step
        is_lasting = _lasts(mine, old) and _lasts(theirs, new)
        if seen - skip >= FEWEST_STEPS and is_lasting and _agree(mine, old, theirs, new):
            return Pacing(mine, theirs, skip if skip > 1 else 0)
    if old.finished and new.finished and old.operators and new.operators:
        return Pacing(Clock(WHOLE_RUN), Clock(WHOLE_RUN))
    return None


def _candidates(old: Recording, new: Recording) -> Iterator[tuple[Clock, Clock]]:
    training = [(Clock(name), Clock(name)) for name in ("step", "update")]
    goes_on = _runs_nets_after_last_step(old) or _runs_nets_after_last_step(new)
    batches = _batch_size(old, "batch"), _batch_size(new, "batch")
    if not goes_on and batches[0] == batches[1]:
        yield from training
    sizes = _batch_size(old, "net", "executor"), _batch_size(new, "net", "executor")
    if sizes[0] == sizes[1]:
        yield Clock("forward"), Clock("forward")
    yield from training[1:]
    yield from _ranked(_shared_loops(old, new), old)
    for name, (mine, theirs) in (("forward", sizes), ("step", batches)):
        if mine and theirs:  # the same samples, cut into other batches
            common = math.lcm(mine, theirs)
            yield Clock(name, common // mine), Clock(name, common // theirs)
    yield from training[:1]
    loops = [_ranked([(Clock(n), Clock(n)) for n in side.headers], side) for side in (old, new)]
    if all(loops):
        yield loops[0][0][0], loops[1][0][0]


def _runs_nets_after_last_step(recording: Recording) -> bool:
    steps = recording.ticks.get("step", [])
    forwards = recording.ticks.get("forward", [])
    if not steps or recording.counts["step"] > len(steps):
        return False
    before = recording.step_at("forward", steps[-1])
    return len(forwards) - before > max(ENOUGH_STEPS, 3 * before / len(steps))


def _batch_size(recording: Recording, *streams: str) -> int:
    sizes = Counter(seen["samples"] for name in streams for seen in recording.streams.get(name, ()))
    return int(sizes.most_common(1)[0][0]) if sizes else 0


def _shared_loops(old: Recording, new: Recording) -> list[tuple[Clock, Clock]]:
    """Loops with the same header in both programs, paired in the order of their lines."""
    pairs = []
    for header in dict.fromkeys(old.headers.values()):
        mine, theirs = (
            sorted((name for name, text in side.headers.items() if text == header), key=_line)
            for side in (old, new)
        )
        if len(mine) == len(theirs):
            pairs += [(Clock(a), Clock(b)) for a, b in zip(mine, theirs, strict=True)]
    return [pair for pair in pairs if not _is_rebatched(pair[0], old, pair[1], new)]


def _is_rebatched(mine: Clock, old: Recording, theirs: Clock, new: Recording) -> bool:
    """`range(0, n, size)` reads the same whatever the size, and a pass is not the same work."""
    sides = ((mine, old), (theirs, new))
    for streams, clock in ((("net", "executor"), "forward"), (("batch",), "step")):
        is_per_batch = all(abs(loop.total(r) - r.counts.get(clock, 0)) <= 2 for loop, r in sides)
        sizes = {_batch_size(recording, *streams) for _, recording in sides}
        if is_per_batch and len(sizes - {0}) == 2:
            return True
    return False


def _line(loop: str) -> int:
    return int(loop.split(":")[1])


def _ranked(loops: list[tuple[Clock, Clock]], recording: Recording) -> list[tuple[Clock, Clock]]:
    """Of the loops that span the run's work, the outermost with enough passes comes first."""
    longest = max((_span(recording, name) for name in recording.ticks), default=0.0)

    def rank(pair: tuple[Clock, Clock]) -> tuple[bool, int]:
        passes = pair[0].total(recording)
        return (False, passes) if passes >= ENOUGH_STEPS else (True, -passes)

    return sorted((p for p in loops if _span(recording, p[0].name) >= longest / 4), key=rank)


def _span(recording: Recording, clock: str) -> float:
    ticks = recording.ticks[clock]
    return (ticks[-1] - ticks[0]) * recording.counts[clock] / max(1, len(ticks) - 1)


def _lasts(clock: Clock, recording: Recording) -> bool:
    """A clock that fell silent long before the program was stopped counted only its set-up."""
    ticks = recording.ticks.get(clock.name, [])
    if not ticks or recording.finished or recording.counts[clock.name] > len(ticks):
        return bool(ticks)
    return recording.end - ticks[-1] < 3 * (ticks[-1] - ticks[0])


def _agree(mine: Clock, old: Recording, theirs: Clock, new: Recording) -> bool:
    """Both clocks read the same wherever the two programs are known to be at the same point."""
    readings = []
    if old.finished and new.finished:
        readings.append((mine.total(old), theirs.total(new)))
    shared = _ranked(_shared_loops(old, new), old)
    if shared:
        outer = min(shared, key=lambda pair: pair[0].total(old))
        moments = list(zip(old.ticks[outer[0].name], new.ticks[outer[1].name], strict=False))
        known = [m for m in moments if _knows(mine, old, m[0]) and _knows(theirs, new, m[1])]
        if known:
            (old_first, new_first), (old_last, new_last) = known[0], known[-1]
            if len(known) == 1:
                old_first = new_first = -math.inf
            readings.append(
                (
                    mine.step_at(old, old_last) - mine.step_at(old, old_first),
                    theirs.step_at(new, new_last) - theirs.step_at(new, new_first),
                )
            )
    return all(abs(a - b) <= 2 + 0.01 * a for a, b in readings)


def _knows(clock: Clock, recording: Recording, time: float) -> bool:
    ticks = recording.ticks[clock.name]
    return recording.counts[clock.name] == len(ticks) or time <= ticks[-1]


def samples_per_step(recording: Recording, pacing: Pacing, clock: Clock) -> float | None:
    """The first dimension of the loader's batches, or else of the net's input."""
    steps = clock.steps_seen(recording)
    for name in ("batch", "net", "executor"):
        seen = recording.streams.get(name, [])
        by_step: dict[int, list[Any]] = {}
        for each in seen:
            by_step.setdefault(clock.step_at(recording, each["time"]), []).append(each)
        whole = [calls for step, calls in list(by_step.items())[:-1] if pacing.skip < step < steps]
        if whole:
            is_one_batch = clock.name in ("step", "update", "forward") and clock.stride == 1
            return sum(_samples(calls[:1] if is_one_batch else calls) for calls in whole) / len(
                whole
            )
    return None


def _samples(calls: list[Any]) -> int:
    return sum(call["samples"] for call in calls if call["label"] == calls[0]["label"])
