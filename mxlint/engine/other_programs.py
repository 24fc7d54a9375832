"""Programs that run code which a fix edits, and that had no say in the fix."""

from __future__ import annotations

import os
from collections.abc import Mapping

from mxlint.engine.records import Record
from mxlint.findings import Assumption, Finding, Span


def also_suits(program: str) -> Assumption:
    text = f"it also suits {os.path.basename(program)}, which runs this code"
    return Assumption(text, "testable", program=program)


def with_other_programs(finding: Finding, programs: Mapping[str, Record]) -> Finding:
    """What an unsafe fix assumes of its own program, it assumes of all that run its edits."""
    fix = finding.fix
    if fix is None or fix.safety == "safe":
        return finding
    heard = {finding.span.path, finding.script, *(each.program for each in fix.rests_on)}
    others = [
        also_suits(path)
        for path, record in sorted(programs.items())
        if path not in heard and any(_runs(record, edit.span) for edit in fix.edits)
    ]
    return finding._replace(fix=fix._replace(rests_on=(*fix.rests_on, *others)))


def _runs(record: Record, span: Span) -> bool:
    stretches = (record.ran or {}).get(span.path, ())
    return any(start <= span.start <= end for start, end in stretches)
