"""Merge what several programs say about the same code into one finding a place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from mxlint.engine.other_programs import also_suits
from mxlint.findings import Assumption, Claims, Edit, Finding, Fix, Note, Quiet, Span, Tunable

_Site = tuple[str, Span]
_DIFFERENT_EDITS = "the programs that use this code need different edits, and each works with all"


class ProgramClaims(NamedTuple):
    """One program's claims, and the files whose code it uses."""

    claims: Claims
    files: Container[str]
    path: str = ""


_ByProgram = dict[int, list[Finding]]
"""The findings at one site, by the index of their program."""


def merge(programs: Sequence[ProgramClaims]) -> list[Finding]:
    """Pass the programs in the order of their paths: the first most severe wording is kept."""
    called: dict[_Site, _ByProgram] = defaultdict(dict)
    assumed: dict[_Site, _ByProgram] = defaultdict(dict)
    objections: dict[_Site, list[Quiet]] = defaultdict(list)
    for index, (claims, *_) in enumerate(programs):
        for sites, findings in ((called, claims.findings), (assumed, claims.assumed)):
            for finding in findings:
                sites[finding.code, finding.span].setdefault(index, []).append(finding)
        for quiet in claims.quiet:
            objections[quiet.code, quiet.span].append(quiet)
    merged = [
        _agreed(by_program, objections[site], programs)
        for site, by_program in {**assumed, **called}.items()
        if all(quiet.obstacle or quiet.assumption for quiet in objections[site])
    ]
    return sorted(merged, key=lambda finding: (finding.span, finding.code))


def _agreed(
    by_program: _ByProgram, objections: list[Quiet], programs: Sequence[ProgramClaims]
) -> Finding:
    """A fix must suit every program that runs the code."""
    findings = [finding for group in by_program.values() for finding in group]
    if _disagree([each.fix for each in findings if each.fix], _edits_of(findings)):
        by_program = {key: list(map(_modest, group)) for key, group in by_program.items()}
        findings = list(map(_modest, findings))
    findings.sort(key=lambda finding: -finding.severity.rank)
    first = findings[0]
    for finding in findings:
        if finding.fix is None:
            if finding.severity is first.severity:
                return finding
            return first._replace(fix=None, notes=(*first.notes, *finding.notes[-1:]))
    fixes = [finding.fix for finding in findings if finding.fix]
    edits = _edits_of(findings)
    obstacles = [quiet.obstacle for quiet in objections if quiet.obstacle]
    if not obstacles and _disagree(fixes, edits):
        obstacles = [Note(None, "no fix: the callers of this code need different ones")]
    if obstacles:
        return first._replace(fix=None, notes=(*first.notes, obstacles[0]))
    rests_on = [Assumption(quiet.assumption) for quiet in objections if quiet.assumption]
    rests_on[:0] = _assumptions(by_program, edits, programs)
    for index, other in enumerate(programs):
        runs_it = any(each.start <= first.span.start < each.end for each in other.claims.ran)
        if runs_it and index not in by_program:
            rests_on.append(also_suits(other.path))
    fix = Fix(
        fixes[0].title,
        edits,
        tuple(dict.fromkeys(rests_on)),
        changes_draws=any(fix.changes_draws for fix in fixes),
        affected=tuple(dict.fromkeys(span for fix in fixes for span in fix.affected)),
        tunable=_tunable_of(fixes),
    )
    return first._replace(fix=fix)


def _tunable_of(fixes: list[Fix]) -> Tunable | None:
    """The first fix's tunable number, at all the places where any of the fixes writes it."""
    tunables = [fix.tunable for fix in fixes if fix.tunable]
    if not tunables:
        return None
    first = tunables[0]
    places = (place for each in tunables if each.value == first.value for place in each.places)
    return first._replace(places=tuple(dict.fromkeys(places)))


def _assumptions(
    by_program: _ByProgram, edits: tuple[Edit, ...], programs: Sequence[ProgramClaims]
) -> Iterator[Assumption]:
    for index, group in by_program.items():
        program = programs[index]
        for fix in filter(None, (finding.fix for finding in group)):
            yield from (each._replace(program=program.path) for each in fix.rests_on)
        # A program has judged only its own edits. Another's are harmless in files it does not use.
        unjudged = set(edits).difference(_edits_of(group))
        if any(edit.span.path in program.files for edit in unjudged):
            yield Assumption(_DIFFERENT_EDITS)


def _modest(finding: Finding) -> Finding:
    fix = finding.fix
    return finding._replace(fix=fix and fix._replace(edits=fix.modest_edits or fix.edits))


def _edits_of(findings: Iterable[Finding]) -> tuple[Edit, ...]:
    return tuple(dict.fromkeys(edit for each in findings if each.fix for edit in each.fix.edits))


def _disagree(fixes: list[Fix], edits: tuple[Edit, ...]) -> bool:
    for left, right in pairwise(sorted(edits)):
        overlap = left.span.path == right.span.path and right.span.start < left.span.end
        if (overlap or left.span == right.span) and not any(
            left in fix.edits and right in fix.edits for fix in fixes
        ):
            return True
    return False
