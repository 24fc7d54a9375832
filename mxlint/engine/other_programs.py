"""Extend an unsafe fix's assumptions to the other programs that run the code it edits."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from mxlint.engine.records import Record
from mxlint.findings import Assumption, Edit, Finding, Span

_DEFINITION = re.compile(r"\n*(def |class |import |from |@|\w+ = )")


def also_suits(program: str) -> Assumption:
    text = f"it also suits {os.path.basename(program)}, which runs this code"
    return Assumption(text, "testable", program=program)


def with_other_programs(finding: Finding, programs: Mapping[str, Record]) -> Finding:
    """If the fix is unsafe, add an assumption for each other program that runs code it edits."""
    fix = finding.fix
    if fix is None or fix.safety == "safe":
        return finding
    consulted = {finding.span.path, finding.script, *(each.program for each in fix.rests_on)}
    edited = [edit.span for edit in fix.edits if not _only_defines(edit)]
    others = [
        also_suits(path)
        for path, record in sorted(programs.items())
        if path not in consulted and any(_runs(record, span) for span in edited)
    ]
    return finding._replace(fix=fix._replace(rests_on=(*fix.rests_on, *others)))


def _only_defines(edit: Edit) -> bool:
    """Whether the edit only adds a top-level definition or import. That harms no importer."""
    return edit.adds_lines and bool(_DEFINITION.match(edit.text))


def _runs(record: Record, span: Span) -> bool:
    stretches = record.ran.get(span.path, ())
    return any(start <= span.start <= end for start, end in stretches)
