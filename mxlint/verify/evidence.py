"""Pairs up what two recordings saw, and measures how far each pair lies apart."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from mxlint.verify.clocks import Clock
from mxlint.verify.probe.observations import MOST_PER_STREAM
from mxlint.verify.recording import Recording

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-6
HALF_PRECISION_SLACK = 20

Mark = dict[str, Any]
"""A fingerprint of one array, from probe/fingerprints.py."""

DIRECT = 0
"""The rank of evidence that is the same thing on both sides. Higher ranks only resemble it."""
OTHER_READS, OTHER_NETS, REBATCHED, BATCHES, AWAITED = range(1, 6)


class View(NamedTuple):
    recording: Recording
    clock: Clock

    def step(self, time: float) -> int:
        return self.clock.step_at(self.recording, time)

    @property
    def horizon(self) -> float:
        """The steps before this one were seen whole."""
        recording, name = self.recording, self.clock.name
        is_whole = recording.counts.get(name, 0) == len(recording.ticks.get(name, ()))
        return math.inf if recording.finished and is_whole else self.step(math.inf)


class Check(NamedTuple):
    kind: str
    rank: int
    step: int
    what: str
    error: float
    """Relative to the values' size; infinite if they differ in form."""
    old: str
    new: str


def gather(old: View, new: View) -> list[Check]:
    return [
        *_by_step(old, new, ("net", "executor"), "outputs", "output of {}", OTHER_NETS),
        *_by_step(old, new, ("loss",), "outputs", "output of {}", OTHER_NETS),
        *_by_step(old, new, ("read",), "values read", "value read by `{}`", OTHER_READS),
        *_by_step(old, new, ("wait",), "values read", "value awaited by `{}`", AWAITED),
        *_parameters(old, new),
        *_by_row(old, new, ("net", "executor"), "outputs", REBATCHED),
        *_by_row(old, new, ("batch",), "batches", BATCHES),
    ]


def _seen(view: View, streams: tuple[str, ...]) -> list[Any]:
    seen = [each for name in streams for each in view.recording.streams.get(name, ())]
    return sorted(seen, key=lambda each: each["time"])


def _grouped(view: View, streams: tuple[str, ...]) -> dict[int, list[Any]]:
    groups = defaultdict(list)
    seen = _seen(view, streams)
    horizon = view.step(seen[-1]["time"]) if len(seen) >= MOST_PER_STREAM else view.horizon
    for each in seen:
        if (step := view.step(each["time"])) < max(horizon, 1):
            groups[step].append(each)
    return groups


def _by_step(
    old: View, new: View, streams: tuple[str, ...], kind: str, what: str, indirect: int
) -> Iterator[Check]:
    """Calls are paired within a step: all of them if they match in form, else those of one name."""
    theirs = _grouped(new, streams)
    for step, mine in _grouped(old, streams).items():
        for a, b in _matched(mine, theirs.get(step, [])):
            rank = DIRECT if _name(a) == _name(b) and streams != ("wait",) else indirect
            error, shown_old, shown_new = _compare_all(a["arrays"], b["arrays"])
            yield Check(kind, rank, step, what.format(a["label"]), error, shown_old, shown_new)


def _matched(mine: list[Any], theirs: list[Any]) -> Iterator[tuple[Any, Any]]:
    if [each["input"] for each in mine] == [each["input"] for each in theirs]:
        yield from zip(mine, theirs, strict=True)
        return
    for name in dict.fromkeys(map(_name, mine)):
        a, b = ([each for each in side if _name(each) == name] for side in (mine, theirs))
        if [each["input"] for each in a] == [each["input"] for each in b]:
            yield from zip(a, b, strict=True)


def _name(seen: Any) -> str:
    return str(seen["label"]).replace("Hybrid", "")


def _parameters(old: View, new: View) -> Iterator[Check]:
    for when, mine in old.recording.parameters.items():
        theirs = new.recording.parameters.get(when)
        if theirs is None:
            continue
        step = old.step(mine["time"])
        for part, what in (("arrays", "parameter"), ("changes", "first update of parameter")):
            # Parameters are known by their order, which holds only between like nets.
            if _shapes(mine[part]) == _shapes(theirs[part]):
                for key, mark in mine[part].items():
                    outcome = _compare(mark, theirs[part][key])
                    yield Check("parameters", DIRECT, step, f"{what} {mark['label']}", *outcome)


def _shapes(marks: dict[str, Mark]) -> dict[str, list[int]]:
    return {key: mark["shape"] for key, mark in marks.items()}


def _by_row(
    old: View, new: View, streams: tuple[str, ...], kind: str, rank: int
) -> Iterator[Check]:
    """Sample by sample, however the samples were cut into batches."""
    for a, b in zip(_rows(old, streams), _rows(new, streams), strict=False):
        (step, row_shape, mine), (_, other_shape, theirs) = a, b
        if row_shape != other_shape:
            return
        yield Check(kind, rank, step, f"a sample of the {kind}", *_compare(mine, theirs))
    seen = _seen(old, streams), _seen(new, streams)
    is_whole = all(0 < len(side) < MOST_PER_STREAM for side in seen)
    if is_whole and old.recording.finished and new.recording.finished:
        counts = [sum(each["samples"] for each in side) for side in seen]
        if counts[0] != counts[1]:
            last = old.step(math.inf)
            yield Check(kind, rank, last, "the number of samples", math.inf, *map(str, counts))


def _rows(view: View, streams: tuple[str, ...]) -> Iterator[tuple[int, list[int], Mark]]:
    for seen in _seen(view, streams)[:512]:
        for mark in seen["arrays"][:1]:
            rows = mark.get("rows", mark["values"][:1] and [math.fsum(_finite(mark["values"]))])
            for row in rows:
                single = {
                    "shape": [],
                    "half": mark["half"],
                    "scale": mark["scale"],
                    "values": [row],
                }
                yield view.step(seen["time"]), mark["shape"]["rows" in mark :], single


def _finite(values: list[float]) -> list[float]:
    return [value for value in values if math.isfinite(value)]


def _compare_all(old: list[Mark], new: list[Mark]) -> tuple[float, str, str]:
    if len(old) != len(new):
        return math.inf, f"{len(old)} arrays", f"{len(new)} arrays"
    return max(map(_compare, old, new), default=(0.0, "", ""))


def _compare(old: Mark, new: Mark) -> tuple[float, str, str]:
    if old["shape"] != new["shape"]:
        return math.inf, f"shape {tuple(old['shape'])}", f"shape {tuple(new['shape'])}"
    if old["values"] == new["values"]:
        return 0.0, "", ""
    size = max(old["scale"], ABSOLUTE_TOLERANCE / RELATIVE_TOLERANCE)
    slack = HALF_PRECISION_SLACK if old["half"] or new["half"] else 1
    error, a, b = max(
        (_distance(a, b, size), a, b) for a, b in zip(old["values"], new["values"], strict=True)
    )
    return error / slack, f"{a:.6g}", f"{b:.6g}"


def _distance(old: float, new: float, size: float) -> float:
    if math.isfinite(old) and math.isfinite(new):
        return abs(old - new) / max(size, abs(old))
    return 0.0 if repr(old) == repr(new) else math.inf
