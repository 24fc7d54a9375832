"""The checker behind every front end."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from mxlint.engine.agreement import agreed_findings
from mxlint.engine.baseline import new_findings
from mxlint.engine.blind_spots import BlindSpots
from mxlint.engine.cache import Cache
from mxlint.engine.catalogue import UNREADABLE_FILE, UNUSED_NOQA, RuleInfo, Selection, all_rules
from mxlint.engine.diagnostics import Diagnostic, Place, PlacedNote, Report
from mxlint.engine.graph import ImportGraph
from mxlint.engine.index import Index, Problem
from mxlint.engine.noqa import Suppressions
from mxlint.engine.pool import core_count
from mxlint.engine.records import Job, Record
from mxlint.engine.scheduler import Progress, Scheduler
from mxlint.engine.settings import Settings
from mxlint.engine.snapshot import Override, Snapshot, open_document
from mxlint.findings import Finding, Span
from mxlint.source.deep import without_collector
from mxlint.source.document import Document, Unreadable

if TYPE_CHECKING:
    from mxlint.engine.fixing import Fixed, Wanted

Paths = Iterable[str | os.PathLike[str]]
_OWN_CODES = {UNREADABLE_FILE.code, UNUSED_NOQA.code}
_ATTEMPTS = 3


class Checker:
    """Keeps trees and claims in memory between calls. Use it from one thread at a time.

    `jobs` caps the worker processes: 1 starts none, None uses every core. With `noqa` off,
    comments hide nothing. With `watch` off, the disk is taken not to change between calls, which
    makes checking many files one by one cheap. Methods raise UsageError for bad settings or paths.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        jobs: int | None = None,
        noqa: bool = True,
        watch: bool = True,
        progress: Progress | None = None,
    ) -> None:
        self.settings = settings
        self._noqa, self._watch = noqa, watch
        is_cached = not settings.no_cache and os.path.isdir(settings.root)
        cache = Cache(settings.root if is_cached else None)
        self.rules = all_rules(cache)
        self._rules_by_code = {rule.code: rule for rule in self.rules}
        self._selections = {settings: Selection(settings, self.rules)}
        self._index = Index(cache)
        self._scheduler = Scheduler(cache, self._index, jobs or core_count(), progress)
        self._snapshot: Snapshot | None = None

    def check(self, paths: Paths, overrides: Mapping[str, Override] | None = None) -> Report:
        """Check files and folders. `overrides` stand in for what their paths hold on disk."""
        absolute = [os.path.abspath(path) for path in paths]
        documents = {
            os.path.abspath(path): open_document(os.path.abspath(path), content)
            for path, content in (overrides or {}).items()
        }
        with without_collector():
            for _ in range(_ATTEMPTS):
                snapshot = self._snapshot_with(documents)
                report = self._check(absolute, documents, snapshot)
                if not snapshot.is_outdated:
                    return report
        return report._replace(errors=[*report.errors, "files kept changing during the check"])

    def fix(
        self,
        paths: Paths,
        overrides: Mapping[str, Override] | None = None,
        *,
        unsafe: bool | None = None,
        wanted: Wanted | None = None,
    ) -> Fixed:
        """Fix in memory until nothing changes; `Fixed.write` saves the result.

        Only the checked files are edited. `unsafe` defaults to the settings; `wanted` may turn
        down any finding's fix.
        """
        from mxlint.engine.fixing import fix_until_settled

        return fix_until_settled(self, paths, overrides or {}, unsafe, wanted)

    def imported_files(self, path: str | os.PathLike[str]) -> list[str]:
        """The file itself, then the project files that it imports, directly or not."""
        path = os.path.abspath(path)
        return [path, *sorted(self._snapshot_with({}).graph([path]).imported(path) - {path})]

    def document(self, path: str) -> Document | None:
        """The text that the last check's spans point into; None if the file is unreadable."""
        document = (self._snapshot or self._snapshot_with({})).document(os.path.abspath(path))
        return document if isinstance(document, Document) else None

    def settings_for(self, path: str) -> Settings:
        """Those of the project that the file is in."""
        snapshot = self._snapshot or self._snapshot_with({})
        return snapshot.discovery.settings(os.path.dirname(os.path.abspath(path)))

    def _snapshot_with(self, overrides: Mapping[str, Document | Unreadable]) -> Snapshot:
        last = self._snapshot
        if self._watch or not last or last.unsaved or last.is_outdated or last.differs(overrides):
            last = self._snapshot = Snapshot(self.settings, self._index)
        last.lay_over(overrides)
        return last

    def _selection(self, settings: Settings) -> Selection:
        if settings not in self._selections:
            self._selections[settings] = Selection(settings, self.rules)
        return self._selections[settings]

    def _check(self, named: list[str], unsaved: Collection[str], snapshot: Snapshot) -> Report:
        files, unlisted = snapshot.discovery.named(named, unsaved)
        graph = snapshot.graph(files)
        groups: dict[Settings, list[str]] = defaultdict(list)
        for path in files:
            groups[snapshot.discovery.settings(os.path.dirname(path))].append(path)
        jobs = {each: self._jobs(paths, each, graph, snapshot) for each, paths in groups.items()}
        ways = {path: "parsed" if path in graph.programs else "skimmed" for path in files}
        every_job = dict.fromkeys(job for group in jobs.values() for job in group)
        problems, records, errors = self._scheduler.run(snapshot, ways, every_job)

        diagnostics: list[Diagnostic] = []
        warnings = [f"cannot list {folder}: {cause}" for folder, cause in unlisted]
        baselined = 0
        for settings, paths in groups.items():
            selection = self._selection(settings)
            programs = {job.path: records[job] for job in jobs[settings]}
            findings = dict(agreed_findings(paths, programs, graph, snapshot))
            edited = _edited_files(findings.values()).difference(paths)
            programs |= self._importers_of(edited, settings, snapshot)
            blind_spots = BlindSpots(programs, graph, snapshot)
            found: list[Diagnostic] = []
            for path in paths:
                codes = selection.codes_for(path)
                if (
                    problems[path]
                    and UNREADABLE_FILE.code not in selection.codes | selection.ignored
                ):
                    warnings.append(f"{path} was not checked in full: {problems[path][0][0]}")
                is_complete = not errors and not problems[path]
                kept = self._unsuppressed(
                    path, findings.get(path, []), codes, is_complete, snapshot
                )
                found.extend(self._placed(blind_spots.applied_to(each), snapshot) for each in kept)
                if UNREADABLE_FILE.code in codes:
                    found.extend(_unreadable(path, problem, snapshot) for problem in problems[path])
            new = new_findings(found, settings.baseline) if settings.baseline else found
            baselined += len(found) - len(new)
            diagnostics.extend(new)
        diagnostics.sort(key=lambda each: (each.finding.span, each.code))
        return Report(diagnostics, files, list(dict.fromkeys(errors)), warnings, baselined)

    def _jobs(
        self, files: Sequence[str], settings: Settings, graph: ImportGraph, snapshot: Snapshot
    ) -> list[Job]:
        """The programs that have a say about these files."""
        codes = tuple(sorted(self._selection(settings).codes - _OWN_CODES))
        if not codes or not graph.programs:
            return []
        scope = set(files).union(*{snapshot.scope(path) for path in files})
        device = settings.device and settings.device.partition(":")[0]
        programs = sorted(graph.importers(files) & graph.programs & scope)
        return [Job(path, codes, settings.mxnet_version, device) for path in programs]

    def _importers_of(
        self, files: Collection[str], settings: Settings, snapshot: Snapshot
    ) -> dict[str, Record]:
        """A fix's safety must not depend on whether the other files that it edits were named."""
        if not files:
            return {}
        jobs = self._jobs(sorted(files), settings, snapshot.graph(files), snapshot)
        return {
            job.path: record for job, record in self._scheduler.run(snapshot, {}, jobs)[1].items()
        }

    def _unsuppressed(
        self,
        path: str,
        findings: list[Finding],
        codes: frozenset[str],
        is_complete: bool,
        snapshot: Snapshot,
    ) -> Iterator[Finding]:
        findings = [finding for finding in findings if finding.code in codes]
        wants_unused = UNUSED_NOQA.code in codes and is_complete
        document = snapshot.document(path) if self._noqa and (findings or wants_unused) else None
        if not isinstance(document, Document):
            yield from findings
            return
        comments = Suppressions(document.text)
        yield from (each for each in findings if not comments.hides(each.code, each.span.start))
        for directive, code in list(comments.unused()) if wants_unused else ():
            meant = {known for known in self._rules_by_code if known.startswith(code)}
            is_judged = meant <= codes and UNUSED_NOQA.code not in meant
            if is_judged and not comments.names(UNUSED_NOQA.code, directive.start):
                why = "hides nothing here" if meant else "is no rule of mxlint"
                span = Span(path, directive.start, directive.end)
                yield _own_finding(UNUSED_NOQA, span, f"{code} {why}", f"remove {code} from it")

    def _placed(self, finding: Finding, snapshot: Snapshot) -> Diagnostic:
        notes = tuple(
            PlacedNote(note.text, note.span and snapshot.place(note.span)) for note in finding.notes
        )
        rule = self._rules_by_code[finding.code]
        ranked = finding._replace(gain=rule.speedup)
        return Diagnostic(rule.name, snapshot.place(finding.span), notes, ranked)


def _edited_files(groups: Iterable[list[Finding]]) -> set[str]:
    fixes = (finding.fix for findings in groups for finding in findings if finding.fix)
    return {edit.span.path for fix in fixes for edit in fix.edits}


def _own_finding(rule: RuleInfo, span: Span, message: str, advice: str) -> Finding:
    return Finding(rule.code, span, message, advice, severity=rule.severity)


def _unreadable(path: str, problem: Problem, snapshot: Snapshot) -> Diagnostic:
    cause, line, column, cell, offset = problem
    span = Span(path, offset, offset)
    place = snapshot.place(span)
    if (place.line, place.column, place.cell) != (line, column, cell) or not place.source:
        place = Place(
            path, line, column, line, column, cell, file_line=place.file_line if cell else line
        )
    finding = _own_finding(UNREADABLE_FILE, span, cause, "mend the file, or exclude it")
    return Diagnostic(UNREADABLE_FILE.name, place, (), finding)
