"""Which programs have a say about a file, and what they agree on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from mxlint.engine.graph import ImportGraph
from mxlint.engine.merge import Speaker, merge
from mxlint.engine.records import Record
from mxlint.engine.snapshot import Snapshot
from mxlint.findings import Finding


def agreed_findings(
    files: Sequence[str], programs: Mapping[str, Record], graph: ImportGraph, snapshot: Snapshot
) -> Iterator[tuple[str, list[Finding]]]:
    """Only a file's own importers count for it, whatever else was run."""
    speakers: dict[str, list[str]] = {path: [] for path in files}
    with_findings: set[str] = set()
    for program, record in programs.items():
        with_findings.update(record.findings, record.assumed)
        for path in {*record.findings, *record.assumed, *record.quiet, *(record.ran or ())}:
            if path in speakers:
                speakers[path].append(program)
    for path in with_findings & speakers.keys():
        counting = {path}
        if speakers[path] != [path]:
            counting |= graph.importers([path]) & snapshot.scope(path)
        records = {name: programs[name] for name in speakers[path] if name in counting}
        yield (
            path,
            merge(
                [
                    Speaker(record.claims_in(path), record.loaded, name)
                    for name, record in records.items()
                ]
            ),
        )
