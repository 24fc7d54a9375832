"""Merge what several programs say about the same code into one finding a place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from mxlint.findings import Claims, Edit, Finding, Fix, Note, Span

_Site = tuple[str, Span]


def merge(programs: Iterable[Claims]) -> list[Finding]:
    """Pass the programs in the order of their paths: the first finding's words are kept."""
    called: dict[_Site, list[Finding]] = defaultdict(list)
    assumed: dict[_Site, list[Finding]] = defaultdict(list)
    objections: dict[_Site, list[Note | None]] = defaultdict(list)
    for claims in programs:
        for finding in claims.findings:
            called[finding.code, finding.span].append(finding)
        for finding in claims.assumed:
            assumed[finding.code, finding.span].append(finding)
        for quiet in claims.quiet:
            objections[quiet.code, quiet.span].append(quiet.obstacle)
    merged = []
    for site, findings in {**assumed, **called}.items():
        obstacles = [note for note in objections.get(site, ()) if note is not None]
        if len(obstacles) == len(objections.get(site, ())):
            merged.append(_agreed(findings, obstacles))
    return sorted(merged, key=lambda finding: (finding.span, finding.code))


def _agreed(findings: list[Finding], obstacles: list[Note]) -> Finding:
    """A fix must suit every program that runs the code."""
    for finding in findings:
        if finding.fix is None:
            return finding
    first = findings[0]
    fixes = [finding.fix for finding in findings if finding.fix]
    edits = tuple(dict.fromkeys(edit for fix in fixes for edit in fix.edits))
    if not obstacles and _disagree(fixes, edits):
        obstacles = [Note(None, "no fix: the callers of this code need different ones")]
    if obstacles:
        return first._replace(fix=None, notes=(*first.notes, obstacles[0]))
    assumptions = tuple(dict.fromkeys(text for fix in fixes for text in fix.assumptions))
    changes_draws = any(fix.changes_draws for fix in fixes)
    return first._replace(fix=Fix(fixes[0].title, edits, assumptions, changes_draws))


def _disagree(fixes: list[Fix], edits: tuple[Edit, ...]) -> bool:
    for left, right in pairwise(sorted(edits)):
        overlap = left.span.path == right.span.path and right.span.start < left.span.end
        if (overlap or left.span == right.span) and not any(
            left in fix.edits and right in fix.edits for fix in fixes
        ):
            return True
    return False
