"""The engine's answers about the editor's open files. All of it runs on one worker thread."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lsprotocol import types
from pygls.uris import from_fs_path

from mxlint.engine.check import Checker
from mxlint.engine.diagnostics import Diagnostic
from mxlint.engine.effects import effects
from mxlint.engine.settings import Settings, load_settings
from mxlint.findings import Fix, Span
from mxlint.fixes.apply import apply_fixes
from mxlint.lsp import convert
from mxlint.report.explain import page_body
from mxlint.report.text import printable
from mxlint.source.document import Document, Unreadable

FIX_ALL = "source.fixAll.mxlint"


class Buffer(NamedTuple):
    uri: str
    version: int
    text: str


class Client(NamedTuple):
    encoding: str
    """The unit of columns."""
    takes_versions: bool
    """It can refuse an edit to a file that has changed since."""


Buffers = Mapping[str, Buffer]
"""By path."""


class Session:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._checkers: dict[str, Checker] = {}

    def view(self, path: str, buffers: Buffers) -> View:
        """Raises UsageError for bad settings."""
        settings = load_settings(os.path.dirname(path), force_exclude=True)
        return View(self._checker(settings), path, buffers, self._client)

    def _checker(self, settings: Settings) -> Checker:
        checker = self._checkers.get(settings.root)
        if checker is None or checker.settings != settings:
            # No worker processes: forking a process that has threads is not safe.
            checker = self._checkers[settings.root] = Checker(settings, jobs=1)
        return checker


class View:
    """One file's findings, with every open file's unsaved text taken into account."""

    def __init__(self, checker: Checker, path: str, buffers: Buffers, client: Client) -> None:
        self._checker, self._path, self._buffers, self._client = checker, path, buffers, client
        self._texts = {name: buffer.text for name, buffer in buffers.items()}
        report = checker.check([path], self._texts)
        self.errors = report.errors
        self._found = [(each, self._to_protocol(each)) for each in report.diagnostics]

    def diagnostics(self) -> list[types.Diagnostic]:
        return [shown for _, shown in self._found]

    def hover(self, position: types.Position) -> types.Hover | None:
        docs = {
            rule.code: page_body(rule, effects().get(rule.code)) for rule in self._checker.rules
        }
        under = [
            pair for pair in self._found if pair[1].range.start <= position <= pair[1].range.end
        ]
        if not under:
            return None
        text = "\n\n---\n\n".join(convert.explanation(each, docs[each.code]) for each, _ in under)
        return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), under[0][1].range)

    def quick_fixes(self, lines: types.Range) -> Iterator[types.CodeAction]:
        for found, shown in self._found:
            is_near = (
                shown.range.start.line <= lines.end.line
                and lines.start.line <= shown.range.end.line
            )
            if is_near and found.fix and (edit := self._edit_for(found.fix)):
                assumed = "; ".join(found.fix.assumptions)
                title = f"{found.code}: {found.fix.title}" + (assumed and f" (unsafe: {assumed})")
                yield types.CodeAction(
                    printable(title),
                    kind=types.CodeActionKind.QuickFix,
                    diagnostics=[shown],
                    is_preferred=not assumed,
                    edit=edit,
                )

    def fix_all(self) -> Iterator[types.CodeAction]:
        """What `mxlint check --fix` would do to this file. Ask last: it moves the checker on."""
        if any(found.fix for found, _ in self._found):
            fixed = self._checker.fix([self._path], self._texts)
            if fixed.new:
                edit = self._edit(fixed.old, fixed.new)
                yield types.CodeAction("mxlint: fix all in this file", kind=FIX_ALL, edit=edit)

    def _read(self, path: str) -> Document:
        document = self._checker.document(path)
        if document is None or document.is_notebook:
            raise Unreadable(f"{path} cannot be edited as text")
        return document

    def _edit_for(self, fix: Fix) -> types.WorkspaceEdit | None:
        new = apply_fixes([fix], self._read).documents
        return self._edit({path: self._read(path) for path in new}, new) if new else None

    def _edit(
        self, old: Mapping[str, Document], new: Mapping[str, Document]
    ) -> types.WorkspaceEdit:
        changes = {}
        for path, document in new.items():
            text = self._texts.get(path, old[path].raw)
            mark = "\ufeff" if text.startswith("\ufeff") else ""
            changes[path] = convert.text_edits(text, mark + document.raw, self._client.encoding)
        if not self._client.takes_versions:
            return types.WorkspaceEdit({self._uri(path): edits for path, edits in changes.items()})
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(self._versioned(path), edits)
                for path, edits in changes.items()
            ]
        )

    def _versioned(self, path: str) -> types.OptionalVersionedTextDocumentIdentifier:
        version = self._buffers[path].version if path in self._buffers else None
        return types.OptionalVersionedTextDocumentIdentifier(self._uri(path), version)

    def _uri(self, path: str) -> str:
        return self._buffers[path].uri if path in self._buffers else from_fs_path(path) or path

    def _range(self, span: Span) -> types.Range:
        document = self._checker.document(span.path)
        if document is None or document.is_notebook:
            return types.Range(types.Position(0, 0), types.Position(0, 0))
        return convert.range_of(document, span.start, span.end, self._client.encoding)

    def _to_protocol(self, found: Diagnostic) -> types.Diagnostic:
        related = [
            types.DiagnosticRelatedInformation(
                types.Location(self._uri(span.path), self._range(span)), printable(text)
            )
            for span, text in found.finding.notes
            if span
        ]
        return convert.to_protocol(found, self._range(found.finding.span), related)
