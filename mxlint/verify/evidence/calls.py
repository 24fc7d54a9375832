"""Compares the outputs of nets, the batches and the values read, where both programs have them."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from mxlint.verify.evidence.checks import (
    BATCHES,
    COARSE_SLACK,
    OUTPUTS,
    READS,
    Check,
    Distance,
    Moment,
    at_end,
    between_arrays,
    between_values,
    equal_or_not,
)
from mxlint.verify.probe.messages import ObservedCall, Stream
from mxlint.verify.rehearsal.rehearse import Rehearsal

_KINDS = {"net": OUTPUTS, "loss": OUTPUTS, "batch": BATCHES, "read": READS}
_WORDING = {OUTPUTS: "output of {}", BATCHES: "a batch of {}", READS: "value read by `{}`"}
_MOST_REORDERED = 8
_MOST_WARM_UP_CALLS = 2


def compare_outputs(old: Rehearsal, new: Rehearsal) -> Iterable[Check]:
    return _compare_calls(old, new, "net", "loss")


def compare_output_rows(old: Rehearsal, new: Rehearsal) -> Iterable[Check]:
    return _compare_rows(old, new, "net")


def compare_values_read(old: Rehearsal, new: Rehearsal) -> Iterable[Check]:
    """Compare the arrays read with `asnumpy`, but only if the program runs no net."""
    return () if old.samples else _compare_calls(old, new, "read")


def compare_batch_rows(old: Rehearsal, new: Rehearsal) -> Iterable[Check]:
    """Compare the loaders' batches sample by sample, but only if the program runs no net."""
    return () if old.samples else _compare_rows(old, new, "batch")


def _compare_calls(old: Rehearsal, new: Rehearsal, *sources: str) -> Iterator[Check]:
    """Compare call by call each stream (such as one class of net) whose calls have equal shapes."""
    theirs = {(each.source, each.label): each for each in new.record.streams}
    is_complete = old.is_finished and new.is_finished
    for mine in old.record.streams:
        other = theirs.get((mine.source, mine.label))
        if mine.source not in sources or not other or (is_complete and mine.count != other.count):
            continue
        pairs = list(zip(mine.calls, other.calls, strict=False))
        if any(_structure(a) != _structure(b) for a, b in pairs):
            continue
        kind, in_update = _KINDS[mine.source], defaultdict(list)
        for _, call in pairs:
            in_update[call.updates].append(call)
        # A net that is called just to infer its shapes does not show that the results agree.
        is_result = mine.count > _MOST_WARM_UP_CALLS or mine.samples >= old.samples / 2
        for a, b in pairs:
            distance = _between_calls(a, b)
            if distance.error and old.updates and len(in_update[a.updates]) <= _MOST_REORDERED:
                # Two nets of one class may swap places within a step.
                distance = min(_between_calls(a, each) for each in in_update[a.updates])
            what = _WORDING[kind].format(mine.label)
            moment = Moment(a.time, a.updates)
            yield Check(kind, (kind, mine.label), moment, what, distance, is_result=is_result)


def _structure(call: ObservedCall) -> object:
    return call.updates, call.inputs, [math.prod(array.shape) for array in call.arrays]


def _between_calls(old: ObservedCall, new: ObservedCall) -> Distance:
    if _structure(old) != _structure(new):
        return Distance(math.inf)
    alike = (b._replace(shape=a.shape) for a, b in zip(old.arrays, new.arrays, strict=False))
    return max(map(between_arrays, old.arrays, alike), default=Distance(0.0))


def _compare_rows(old: Rehearsal, new: Rehearsal, source: str) -> Iterator[Check]:
    """Compare sample by sample, which works even if the programs use different batch sizes."""
    mine, theirs = old.streams(source), new.streams(source)
    pairs = [(a, b) for a in mine for b in theirs if a.label == b.label or len(mine + theirs) == 2]
    kind = _KINDS[source]
    for a, b in pairs:
        # Either side may begin with calls that only warm the net up.
        starts = itertools.product(range(_MOST_WARM_UP_CALLS + 1), repeat=2)
        options = [(list(_row_checks(kind, a, b, *start)), start) for start in starts]
        aligned = (option for option in options if _begins_equal(option[0]))
        checks, start = next(aligned, options[0])
        yield from checks
        if checks and old.is_finished and new.is_finished:
            counts = [
                stream.samples - sum(call.samples for call in stream.calls[:first])
                for stream, first in zip((a, b), start, strict=True)
            ]
            # A padded last batch, or one that was prepared ahead of a cut, adds samples.
            is_padded = 0 <= counts[1] - counts[0] < b.calls[-1].samples
            distance = Distance(0.0) if is_padded else equal_or_not(*counts)
            what = "the number of samples"
            yield Check(kind, "samples", at_end(old), what, distance, is_result=False)


def _begins_equal(checks: list[Check]) -> bool:
    return bool(checks) and checks[0].distance.error <= checks[0].tolerance


def _row_checks(kind: str, old: Stream, new: Stream, *starts: int) -> Iterator[Check]:
    """A check for each sample. `starts` says how many first calls of each stream to skip."""
    sides = [_rows(stream.calls[start:]) for stream, start in zip((old, new), starts, strict=True)]
    for (call, size, a), (_, other_size, b) in zip(*sides, strict=False):
        if size != other_size:
            return
        array = call.arrays[0]
        error, *shown = between_values([a], [b], array.scale)
        distance = Distance(error / (COARSE_SLACK if array.is_coarse else 1), *shown)
        moment = Moment(call.time, call.updates)
        yield Check(kind, (kind, "rows"), moment, f"a sample of the {kind}", distance)


def _rows(calls: list[ObservedCall]) -> Iterator[tuple[ObservedCall, int, float]]:
    """For each sample: its call, the size of its output, and the sum of that output."""
    for call in calls:
        if not call.arrays or not call.arrays[0].shape or call.arrays[0].shape[0] != call.samples:
            return
        array = call.arrays[0]
        yield from ((call, math.prod(array.shape[1:]), row) for row in array.rows)
        if len(array.rows) < call.samples:
            return
