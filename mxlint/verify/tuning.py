"""Changes that only a measurement can choose: batch size, worker count, oneDNN fusion, threads.

Each of them can also lose, so none is a finding.
"""

from __future__ import annotations

import ast
import dataclasses
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from mxlint.findings import Assumption, Edit, Fix, Span
from mxlint.source.document import Document
from mxlint.verify.clocks import batch_size, choose_pacing
from mxlint.verify.environment import cpu_count
from mxlint.verify.process import ProgramFailed
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.runner import Runner
from mxlint.verify.sources import Line, changed_lines, tree_of
from mxlint.verify.timing import GivesUp, Stopwatch

BATCHING_RULE, WORKERS_RULE = "MX407", "MX301"
SIZE_KEYWORD = "max_samples"
BATCH_FACTOR = 4
MOST_WORKERS = 16
_WORKERS_IN_TITLE = re.compile(r"\d+(?= workers)")
_BEFORE_WORKERS = r"(?<=num_workers=)|(?<=num_workers=usable_workers\()"
_FUSING_VERSIONS = ("1.7.", "1.8.", "1.9.")


class Tweak(NamedTuple):
    """A replacement of one pattern in some lines of the current program."""

    title: str
    lines: list[Line]
    pattern: str
    replacement: str
    assumption: Assumption

    def edits(self, document: Document) -> Iterator[Edit]:
        path = os.path.realpath(document.path)
        for found in re.finditer(self.pattern, document.text):
            if Line(path, document.text.count("\n", 0, found.start()) + 1) in self.lines:
                yield Edit(Span(document.path, *found.span()), self.replacement)


def within_cores(fix: Fix) -> Fix:
    """A fix that adds loader workers, with no more of them than there are cores."""
    found = _WORKERS_IN_TITLE.search(fix.title)
    if not found or int(found[0]) <= cpu_count():
        return fix
    count, cores = (
        re.compile(rf"(^|(?<=^usable_workers\()|{_BEFORE_WORKERS}){found[0]}\b"),
        str(cpu_count()),
    )
    return fix._replace(
        title=_WORKERS_IN_TITLE.sub(cores, fix.title),
        edits=tuple(edit._replace(text=count.sub(cores, edit.text)) for edit in fix.edits),
    )


def variants(codes: tuple[str, ...], title: str, old: Rehearsal, new: Rehearsal) -> Iterator[Tweak]:
    """Other numbers for an accepted fix, in the lines that it wrote."""
    lines = changed_lines(old.program, new.program, new.paths)
    if BATCHING_RULE in codes and (size := batch_size(new, "net")) > 1:
        larger = size * BATCH_FACTOR
        fits = Assumption(f"{larger} samples fit in memory", "guarded")
        pattern = rf"(?<=\b{SIZE_KEYWORD}=){size}\b"
        yield Tweak(
            f"use batches of {larger} in place of {size}", lines, pattern, str(larger), fits
        )
    if WORKERS_RULE in codes and (found := _WORKERS_IN_TITLE.search(title)):
        most = min(cpu_count(), MOST_WORKERS)
        for count in sorted({most // 2, most}):
            if count > int(found[0]):
                pattern = rf"({_BEFORE_WORKERS})\d+"
                cores = Assumption(f"the program has {count} cores wherever it runs")
                yield Tweak(f"load with {count} workers", lines, pattern, str(count), cores)


def fusion(rehearsal: Rehearsal) -> Iterator[Tweak]:
    """For hybridized nets that only predict, in a program that never asks for a GPU."""
    record, versions = rehearsal.record, rehearsal.versions
    is_training = rehearsal.updates or any("in training" in each.label for each in record.streams)
    takes_images = any(len(call.inputs) == 4 for each in record.streams for call in each.calls[:1])
    if is_training or rehearsal.devices or not takes_images:
        return
    if not (versions and versions.has_onednn and versions.mxnet.startswith(_FUSING_VERSIONS)):
        return
    used = {Line.parse(each.lines[0]) for each in record.set_ups if each.lines and each.uses}
    lines = [line for line in sorted(used) if _hybridizes_by_keywords(rehearsal, line)]
    if lines:
        yield Tweak(
            "fuse operators with oneDNN",
            lines,
            r"(?<=\.hybridize\()(?=\w)",
            'backend="MKLDNN", ',
            Assumption("the net only predicts, on a CPU, and its weights do not change afterwards"),
        )


def _hybridizes_by_keywords(rehearsal: Rehearsal, line: Line) -> bool:
    return any(
        isinstance(node, ast.Call)
        and node.lineno == line.number
        and getattr(node.func, "attr", None) == "hybridize"
        and not node.args
        and all(each.arg not in ("backend", None) for each in node.keywords)
        for node in ast.walk(tree_of(rehearsal.program.document(line.path).text))
    )


def thread_advice(runner: Runner, rehearsal: Rehearsal, gives_up: GivesUp) -> str | None:
    """Small operators lose more by sharing their work among threads than they gain."""
    on_gpu = any(device.card for device in rehearsal.devices)
    pacing = choose_pacing(rehearsal, rehearsal)
    if on_gpu or not pacing or cpu_count() < 2 or "OMP_NUM_THREADS" in os.environ:
        return None
    threads = "1" if cpu_count() <= 4 else str(cpu_count() // 4)
    program = dataclasses.replace(rehearsal.program, variables={"OMP_NUM_THREADS": threads})
    task = rehearsal.task._replace(cuts=rehearsal.cuts)
    limited = dataclasses.replace(rehearsal, program=program, task=task)
    stopwatch = Stopwatch(runner, rehearsal, limited, pacing, {name: name for name in task.cuts})
    try:
        estimate = stopwatch.run(f"OMP_NUM_THREADS={threads}", gives_up)
    except ProgramFailed:
        return None
    if not estimate or estimate.verdict != "faster":
        return None
    return (
        f"On this machine, setting OMP_NUM_THREADS={threads} makes the whole job a further "
        f"{estimate.speedup:.2f}x faster. Only its speed was measured."
    )
