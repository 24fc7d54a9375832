"""Reuse the findings that importers made in a file before an edit, until they are rerun."""

from __future__ import annotations

import os
from collections.abc import Mapping

from mxlint.engine.index import digest_of
from mxlint.engine.records import Record, by_path
from mxlint.engine.snapshot import open_document
from mxlint.findings import Finding, Note, Span
from mxlint.source.document import Document


class EarlierTexts:
    """The texts that records were made from, by path and digest."""

    def __init__(self) -> None:
        self._texts: dict[str, dict[str, str]] = {}

    def moved(self, document: Document, records: Mapping[str, Record]) -> dict[str, Record]:
        """The records' claims about the document, moved to its new offsets and without fixes."""
        path = document.path
        wanted = {record.loaded[path] for record in records.values() if path in record.loaded}
        texts = {
            digest: text for digest, text in self._texts.get(path, {}).items() if digest in wanted
        }
        texts[digest_of(document)] = document.text
        if not wanted <= texts.keys() and isinstance(saved := open_document(path), Document):
            texts[digest_of(saved)] = saved.text
        self._texts[path] = texts
        changes = {digest: _Change(path, text, document.text) for digest, text in texts.items()}
        return {
            name: change.applied_to(record)
            for name, record in records.items()
            if (change := changes.get(record.loaded.get(path, "")))
        }


def _common_length(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071 (these are no paths)


class _Change:
    """An edit to a file, seen as one changed stretch between a common start and a common end."""

    def __init__(self, path: str, old: str, new: str) -> None:
        self._path = path
        self._start = _common_length(old, new)
        self._end = len(old) - _common_length(old[self._start :][::-1], new[self._start :][::-1])
        self._growth = len(new) - len(old)

    def applied_to(self, record: Record) -> Record:
        """The record, with its spans moved to the new text. Claims on changed text are dropped."""
        claims = record.claims_in(self._path)
        quiet = [
            each._replace(span=span)
            for each in claims.quiet
            if (span := self._moved_span(each.span))
        ]
        return record._replace(
            findings=by_path(self._moved_findings(claims.findings)),
            assumed=by_path(self._moved_findings(claims.assumed)),
            quiet=by_path(quiet),
        )

    def _moved_findings(self, findings: tuple[Finding, ...]) -> list[Finding]:
        return [
            each._replace(span=span, notes=tuple(map(self._moved_note, each.notes)), fix=None)
            for each in findings
            if (span := self._moved_span(each.span))
        ]

    def _moved_note(self, note: Note) -> Note:
        return note._replace(span=note.span and self._moved_span(note.span))

    def _moved_span(self, span: Span) -> Span | None:
        if span.path != self._path or span.end <= self._start:
            return span
        if span.start >= self._end:
            return Span(span.path, span.start + self._growth, span.end + self._growth)
        return None
