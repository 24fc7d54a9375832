"""Combine, for each file, the claims of all programs that import it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from mxlint.engine.graph import ImportGraph
from mxlint.engine.merge import ProgramClaims, merge
from mxlint.engine.records import Record
from mxlint.engine.snapshot import Snapshot
from mxlint.findings import Finding


def agreed_findings(
    files: Sequence[str], programs: Mapping[str, Record], graph: ImportGraph, snapshot: Snapshot
) -> Iterator[tuple[str, list[Finding]]]:
    """Only a file's own importers count for it, whatever else was run."""
    claimants: dict[str, list[str]] = {path: [] for path in files}
    with_findings: set[str] = set()
    for program, record in programs.items():
        with_findings.update(record.findings, record.assumed)
        for path in {*record.findings, *record.assumed, *record.quiet, *(record.ran or ())}:
            if path in claimants:
                claimants[path].append(program)
    for path in with_findings & claimants.keys():
        counting = {path}
        if claimants[path] != [path]:
            counting |= graph.importers([path]) & snapshot.scope(path)
        records = {name: programs[name] for name in claimants[path] if name in counting}
        yield (
            path,
            merge(
                [
                    ProgramClaims(record.claims_in(path), record.loaded, name)
                    for name, record in records.items()
                ]
            ),
        )
