"""Compares what two programs print."""

from __future__ import annotations

import os
from collections.abc import Iterator

from mxlint.verify.evidence.checks import TEXT, Check, Moment
from mxlint.verify.evidence.text import TextLine, compare_lines
from mxlint.verify.rehearsal.rehearse import Rehearsal


def compare_printed(old: Rehearsal, new: Rehearsal) -> Iterator[Check]:
    mine, theirs = _printed(old), _printed(new)
    short = old if len(mine) < len(theirs) else new
    began = old.work_began
    for check in compare_lines(TEXT, "printed line", mine, theirs, short.is_finished):
        # Lines printed before the work began may show a difference, but cannot prove equality.
        yield check if check.moment.time > began else check._replace(is_result=False)


def _printed(rehearsal: Rehearsal) -> list[TextLine]:
    program = rehearsal.program
    ignored = program.path, os.path.basename(program.path), program.import_folder
    return [
        TextLine(Moment(line.time, line.updates), number, line.text, ignored)
        for number, line in enumerate(rehearsal.record.printed, 1)
    ]
