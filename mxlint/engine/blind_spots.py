"""Code that may use what a fix changes, and that the analysis did not see."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mxlint.engine.graph import ImportGraph
from mxlint.engine.records import Record
from mxlint.engine.snapshot import Snapshot
from mxlint.findings import Assumption, Finding, Note, Span


class _BlindSpot(NamedTuple):
    span: Span
    reason: str
    """Why it was not analysed, such as "is excluded"."""
    cell: int | None = None
    codes: tuple[str, ...] | None = None
    """The rules that failed to analyse this code; None for all."""


class BlindSpots:
    """Finds unanalysed code. `programs` must have the importers of each file that a fix touches."""

    def __init__(
        self, programs: Mapping[str, Record], graph: ImportGraph, snapshot: Snapshot
    ) -> None:
        self._programs, self._graph, self._snapshot = programs, graph, snapshot
        self._by_path: dict[str, list[_BlindSpot]] = {}

    def applied_to(self, finding: Finding) -> Finding:
        """The finding, with its fix made unsafe if a blind spot may use the code."""
        fix = finding.fix
        if fix is None:
            return finding
        paths = {finding.span.path, *(edit.span.path for edit in fix.edits)}
        spots = {
            spot.span: spot
            for path in sorted(paths)
            for spot in self._spots_using(path)
            if spot.codes is None or finding.code in spot.codes
        }
        if not spots:
            return finding
        first = spots[min(spots)]
        root = self._snapshot.discovery.settings(os.path.dirname(finding.span.path)).root
        name = os.path.relpath(first.span.path, root).replace(os.sep, "/")
        place = name if first.cell is None else f"cell {first.cell} of {name}"
        assumption = f"the change suits {place}, which {first.reason}"
        if others := len(spots) - 1:
            assumption += f", and {others} more unchecked place{'s' * (others > 1)}"
        note = Note(first.span, "this may use the changed code, and was not analysed")
        return finding._replace(
            notes=(*finding.notes, note),
            fix=fix._replace(rests_on=(*fix.rests_on, Assumption(assumption))),
        )

    def _spots_using(self, path: str) -> list[_BlindSpot]:
        if path not in self._by_path:
            importers = self._graph.importers([path]) & self._snapshot.scope(path)
            spots = [spot for user in sorted({path, *importers}) for spot in self._spots_in(user)]
            for user in self._snapshot.skipped_importers(path) - {path}:
                spots.append(_BlindSpot(Span(user, 0, 0), "is excluded"))
            self._by_path[path] = spots
        return self._by_path[path]

    def _spots_in(self, path: str) -> Iterator[_BlindSpot]:
        record = self._programs.get(path)
        if record is None:
            return
        if record.skipped:
            yield _BlindSpot(Span(path, 0, 0), record.skipped)
        elif record.failed_codes:
            yield _BlindSpot(Span(path, 0, 0), "mxlint failed on", codes=tuple(record.failed_codes))
        for number, offset, reason in self._snapshot.facts(path).unread_cells:
            yield _BlindSpot(Span(path, offset, offset), reason, number)
