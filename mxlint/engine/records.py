"""A program's claims and the inputs that they depend on, in a form that JSON can store."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from mxlint.engine.snapshot import Snapshot
from mxlint.findings import (
    Assumption,
    Claims,
    Edit,
    Finding,
    Fix,
    Note,
    Quiet,
    Severity,
    Span,
    Tunable,
)

_Rows = list[Sequence[Any]]


class Job(NamedTuple):
    """One file to be run as a program."""

    path: str
    codes: tuple[str, ...]
    version: tuple[int, int] | None
    device: str | None


class Record(NamedTuple):
    """One program's `Claims`, grouped by path, with the files and imports that they depend on."""

    loaded: dict[str, str]  # The digest of each file that the analysis read, by path.
    resolved: _Rows  # For each import: the importer, the name, its leading dots, the path found.
    members: _Rows  # For each submodule looked up: the package, the name, the path found.
    findings: dict[str, _Rows]
    assumed: dict[str, _Rows]
    quiet: dict[str, _Rows]
    errors: Sequence[str]
    failed_codes: Sequence[str]
    ran: dict[str, _Rows]
    """For each file, the start and end offsets of the code that the program runs."""
    skipped: str | None = None

    def holds(self, snapshot: Snapshot) -> bool:
        """Whether the program's files and imports are unchanged, so that its claims still stand."""
        resolve, submodule = snapshot.resolver.resolve, snapshot.resolver.submodule
        return (
            all(snapshot.facts(path).digest == digest for path, digest in self.loaded.items())
            and all(resolve(path, name, dots) == found for path, name, dots, found in self.resolved)
            and all(submodule(package, name) == found for package, name, found in self.members)
        )

    def claims_in(self, path: str) -> Claims:
        return Claims(
            tuple(map(finding_from, self.findings.get(path, ()))),
            tuple(map(finding_from, self.assumed.get(path, ()))),
            tuple(map(_quiet, self.quiet.get(path, ()))),
            ran=tuple(Span(path, *ends) for ends in self.ran.get(path, ())),
        )


def by_path(claims: Sequence[Finding] | Sequence[Quiet]) -> dict[str, _Rows]:
    grouped: dict[str, _Rows] = {}
    for claim in claims:
        grouped.setdefault(claim.span.path, []).append(claim)
    return grouped


def finding_from(row: Sequence[Any]) -> Finding:
    finding = Finding(*row)
    return finding._replace(
        span=Span(*finding.span),
        notes=tuple(map(_note, finding.notes)),
        fix=_fix(finding.fix) if finding.fix else None,
        severity=Severity(finding.severity),
    )


def _quiet(row: Sequence[Any]) -> Quiet:
    code, span, obstacle, assumption = row
    return Quiet(code, Span(*span), obstacle and _note(obstacle), assumption)


def _note(row: Sequence[Any]) -> Note:
    span, text, is_part = row
    return Note(span and Span(*span), text, is_part)


def _fix(row: Sequence[Any]) -> Fix:
    fix = Fix(*row)
    edits, modest = tuple(map(_edit, fix.edits)), tuple(map(_edit, fix.modest_edits))
    rests_on = tuple(map(_assumption, fix.rests_on))
    affected, tunable = _spans(fix.affected), _tunable(fix.tunable) if fix.tunable else None
    return Fix(fix.title, edits, rests_on, fix.changes_draws, modest, affected, tunable)


def _edit(row: Sequence[Any]) -> Edit:
    span, text = row
    return Edit(Span(*span), text)


def _assumption(row: Sequence[Any]) -> Assumption:
    text, kind, places, program = row
    return Assumption(text, kind, _spans(places), program)


def _tunable(row: Sequence[Any]) -> Tunable:
    kind, value, title, assumption, places = row
    places = tuple((_edit(edit), offset) for edit, offset in places)
    return Tunable(kind, value, title, _assumption(assumption), places)


def _spans(rows: Sequence[Sequence[Any]]) -> tuple[Span, ...]:
    return tuple(Span(*row) for row in rows)
