"""Chooses what counts as one step, such that a step is the same work in both programs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mxlint.verify.probe.messages import WHOLE_RUN
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.sources import Line, match_loops

FEWEST_STEPS = 2
ENOUGH_STEPS = 8


class Clock(NamedTuple):
    """A step is `stride` ticks of the probe's clock of this name."""

    name: str
    stride: int = 1

    @property
    def is_loop(self) -> bool:
        return self.name.startswith("loop:")

    def step_at(self, rehearsal: Rehearsal, time: float) -> int:
        """How many steps had ended by then."""
        return rehearsal.ticks_by(self.name, time) // self.stride

    def steps_seen(self, rehearsal: Rehearsal) -> int:
        if self.name == WHOLE_RUN:
            return 1
        return rehearsal.record.counts.get(self.name, 0) // self.stride


Clocks = tuple[Clock, Clock]


@dataclass(frozen=True)
class Pacing:
    old: Clock
    new: Clock

    def describe(self, old: Rehearsal) -> str | None:
        """What a step is, where it is not the obvious thing."""
        if self.old.name == WHOLE_RUN:
            return "No repeated step is the same work, so a step is all after `import mxnet`."
        if self.old.is_loop:
            place = old.program.place(*Line.parse(self.old.name))
            return f"A step is one pass of the loop at {place}."
        if self.old.name == "print":
            return "A step is the work between two printed lines."
        if self.old.stride != self.new.stride:
            return (
                f"A step is {self.old.stride} of the old batches, or {self.new.stride} of the new."
            )
        return None


def choose_pacing(old: Rehearsal, new: Rehearsal) -> Pacing | None:
    shared = _ranked(shared_loops(old, new), old)
    both_end = old.is_finished and new.is_finished
    can_time_whole = both_end and old.record.operators and new.record.operators
    for mine, theirs in _candidates(old, new, shared):
        seen = min(mine.steps_seen(old), theirs.steps_seen(new))
        # A step of several batches may be all that a shortened loop had time for.
        fewest = 1 if old.cuts and mine.stride > 1 else FEWEST_STEPS
        if seen < fewest or not (_lasts(mine, old) and _lasts(theirs, new)):
            continue
        if old.is_whole and new.is_whole and _moves_work_ahead(mine, old, theirs, new):
            break
        if _agree(mine, old, theirs, new, shared):
            return Pacing(mine, theirs)
    return Pacing(Clock(WHOLE_RUN), Clock(WHOLE_RUN)) if can_time_whole else None


def _candidates(old: Rehearsal, new: Rehearsal, shared: list[Clocks]) -> Iterator[Clocks]:
    step, update, forward, printing = (
        (Clock(name), Clock(name)) for name in ("step", "update", "forward", "print")
    )
    goes_on = _runs_nets_after_last_step(old) or _runs_nets_after_last_step(new)
    batches = batch_size(old, "batch"), batch_size(new, "batch")
    if not goes_on:
        yield from [step, update] if batches[0] == batches[1] else [update]
    sizes = batch_size(old, "net"), batch_size(new, "net")
    if sizes[0] == sizes[1]:
        yield forward
    yield update
    yield from shared
    for name, (mine, theirs) in (("forward", sizes), ("step", batches)):
        if mine and theirs:  # the same samples, cut into other batches
            common = math.lcm(mine, theirs)
            yield Clock(name, common // mine), Clock(name, common // theirs)
    if old.is_finished and new.is_finished:
        loops = [[Clock(name) for name in side.record.ticks if ":" in name] for side in (old, new)]
        pairs = [(a, b) for a in loops[0] for b in loops[1] if _is_same_work(a, old, b, new)]
        yield from _ranked(pairs, old)
    yield printing


def _runs_nets_after_last_step(rehearsal: Rehearsal) -> bool:
    steps = rehearsal.record.ticks.get("step", [])
    if not steps or rehearsal.record.counts["step"] > len(steps):
        return False
    before = rehearsal.ticks_by("forward", steps[-1])
    return rehearsal.ticks_by("forward") - before > max(ENOUGH_STEPS, 3 * before / len(steps))


def batch_size(rehearsal: Rehearsal, source: str) -> int:
    """The size of the batches that hold most of the samples."""
    streams = [stream for stream in rehearsal.record.streams if stream.source == source]
    sizes = Counter[int]()
    for call in (call for stream in streams for call in stream.calls):
        sizes[call.samples] += call.samples
    return sizes.most_common(1)[0][0] if sizes else 0


def shared_loops(old: Rehearsal, new: Rehearsal) -> list[Clocks]:
    names = [name for name in old.record.ticks if ":" in name]
    matches = match_loops(old.program, new.program, names)
    pairs = [(Clock(name), Clock(matches[name].name)) for name in names if name in matches]
    return [
        (a, b) for a, b in pairs if b.name in new.record.ticks and _is_same_work(a, old, b, new)
    ]


def _is_same_work(mine: Clock, old: Rehearsal, theirs: Clock, new: Rehearsal) -> bool:
    """Not if a pass takes another batch, or if the nets' work has moved out of the loop."""
    a, b = old.record.loops[mine.name], new.record.loops[theirs.name]
    if a.samples and b.samples < a.samples / old.samples * new.samples / 4:
        return False
    if old.is_finished and new.is_finished:
        return a.passes == b.passes
    if None not in (a.lengths[0], b.lengths[0]):
        return a.lengths[0] == b.lengths[0]
    return (a.samples_per_pass, a.updates_per_pass) == (b.samples_per_pass, b.updates_per_pass)


def _moves_work_ahead(mine: Clock, old: Rehearsal, theirs: Clock, new: Rehearsal) -> bool:
    """The new program runs its nets on much of the data before its first step ends."""

    def ahead(clock: Clock, rehearsal: Rehearsal) -> int:
        first = rehearsal.record.ticks[clock.name][clock.stride - 1]
        streams = [stream for stream in rehearsal.record.streams if stream.source == "net"]
        return sum(call.samples for each in streams for call in each.calls if call.time < first)

    return ahead(theirs, new) > ENOUGH_STEPS * max(1, ahead(mine, old), batch_size(old, "net"))


def _ranked(loops: list[Clocks], rehearsal: Rehearsal) -> list[Clocks]:
    """Of the loops that span the run's work, the outermost with enough passes comes first."""
    records = rehearsal.record.loops
    longest = max(
        (records[name].seconds for name in rehearsal.record.ticks if ":" in name), default=0
    )

    def rank(pair: Clocks) -> tuple[bool, int]:
        loop = records[pair[0].name]
        has_enough = loop.passes >= ENOUGH_STEPS or (loop.cut and loop.seconds < loop.passes)
        return (False, loop.passes) if has_enough else (True, -loop.passes)

    return sorted(
        (pair for pair in loops if records[pair[0].name].seconds >= longest / 4), key=rank
    )


def _lasts(clock: Clock, rehearsal: Rehearsal) -> bool:
    """A clock that fell silent long before the program was stopped counted only its set-up."""
    record = rehearsal.record
    ticks = record.ticks.get(clock.name, [])
    if not ticks or record.counts[clock.name] > len(ticks):
        return bool(ticks)
    if rehearsal.is_finished:
        return (
            clock.name != "print" or ticks[-1] - ticks[0] > (record.end - rehearsal.work_began) / 4
        )
    return record.end - ticks[-1] < 3 * (ticks[-1] - ticks[0])


def _agree(
    mine: Clock, old: Rehearsal, theirs: Clock, new: Rehearsal, shared: list[Clocks]
) -> bool:
    """Both clocks read the same wherever the two programs are known to be at the same point."""
    readings = []
    if old.is_finished and new.is_finished:
        readings.append((mine.steps_seen(old), theirs.steps_seen(new)))
    if shared:
        outer = min(shared, key=lambda pair: pair[0].steps_seen(old))
        moments = zip(
            old.record.ticks[outer[0].name], new.record.ticks[outer[1].name], strict=False
        )
        known = [m for m in moments if _knows(mine, old, m[0]) and _knows(theirs, new, m[1])]
        if known:
            first = known[0] if len(known) > 1 else (-math.inf, -math.inf)
            readings.append(
                (
                    mine.step_at(old, known[-1][0]) - mine.step_at(old, first[0]),
                    theirs.step_at(new, known[-1][1]) - theirs.step_at(new, first[1]),
                )
            )
    return all(abs(a - b) <= min(2, max(1, a / 4)) + 0.01 * a for a, b in readings)


def _knows(clock: Clock, rehearsal: Rehearsal, time: float) -> bool:
    ticks = rehearsal.record.ticks[clock.name]
    return rehearsal.record.counts[clock.name] == len(ticks) or time <= ticks[-1]


def samples_per_step(
    sides: Sequence[tuple[Rehearsal, Clock]], available: float = math.inf
) -> float | None:
    """Rows of the loader's batches, or of the only net's input. None where that may be untrue.

    A step is the same work on both sides, so one side's count holds for the other.
    """
    for source in ("batch", "net"):
        counts = [_samples_per_step(*side, available, source) for side in sides]
        known = [count for count in counts if count]
        if known and (source == "batch" or len(known) == len(sides)):
            return known[0] if max(known) <= 1.05 * min(known) else None
    return None


def _samples_per_step(
    rehearsal: Rehearsal, clock: Clock, available: float, source: str
) -> float | None:
    streams = [stream for stream in rehearsal.record.streams if stream.source == source]
    if not streams or (source == "net" and rehearsal.record.is_recurrent):
        return None
    if clock.name == WHOLE_RUN:
        return streams[0].samples if len(streams) == 1 and rehearsal.is_whole else None
    listed = [each.calls[-1].time for each in streams if each.count > len(each.calls)]
    last = min(clock.step_at(rehearsal, min(listed, default=math.inf)), clock.steps_seen(rehearsal))
    last = int(min(last, available))
    rows, calls, labels = Counter[int](), Counter[int](), set()
    for stream in streams:
        for call in stream.calls:
            if 0 < (step := clock.step_at(rehearsal, call.time)) < last:
                rows[step] += call.samples
                calls[step] += 1
                labels.add(stream.label.removesuffix(" in training"))
    if source == "net":
        # With several nets, or several calls for one update, the same sample may come again.
        is_repeated = (
            rehearsal.updates and not clock.is_loop and rows.total() and min(calls.values()) > 1
        )
        if (
            len(labels) != 1
            or is_repeated
            or (clock.name == "forward" and calls.total() > len(calls) * clock.stride)
        ):
            return None
    # A whole validation may fall between two updates; its samples are not those of a step.
    usual = min(calls.values(), default=0) if clock.name == "update" else math.inf
    kept = [rows[step] for step in range(1, last) if calls[step] <= usual]
    return sum(kept) / len(kept) if any(kept) else None
