"""Which programs have a say about a file, and what they agree on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from mxlint.engine.graph import ImportGraph
from mxlint.engine.merge import Speaker, merge
from mxlint.engine.records import Record
from mxlint.engine.snapshot import Snapshot
from mxlint.findings import Finding, Note, Span


def agreed_findings(
    files: Sequence[str], programs: Mapping[str, Record], graph: ImportGraph, snapshot: Snapshot
) -> Iterator[tuple[str, list[Finding]]]:
    """Only a file's own importers count for it, whatever else was run."""
    speakers: dict[str, list[str]] = {path: [] for path in files}
    accused: set[str] = set()
    for program, record in programs.items():
        accused.update(record.findings, record.assumed)
        for path in {*record.findings, *record.assumed, *record.quiet}:
            if path in speakers:
                speakers[path].append(program)
    failed = [program for program, record in programs.items() if record.errors]
    for path in accused & speakers.keys():
        counting = {path}
        if failed or speakers[path] != [path]:
            counting |= graph.importers([path]) & snapshot.scope(path)
        records = [programs[name] for name in speakers[path] if name in counting]
        findings = merge([Speaker(record.claims_in(path), record.loaded) for record in records])
        for name in filter(counting.__contains__, failed):
            findings = [_in_doubt(each, name, programs[name].failed_codes) for each in findings]
        yield path, findings


def _in_doubt(finding: Finding, program: str, failed_codes: Sequence[str]) -> Finding:
    """A program on which the rule failed may have had an objection to the fix."""
    if finding.code not in failed_codes or finding.fix is None:
        return finding
    note = Note(Span(program, 0, 0), "no fix: mxlint failed on this program, which uses the code")
    return finding._replace(fix=None, notes=(*finding.notes, note))
