"""The program with some fixes made in memory, and the fixes that could be made next."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mxlint.engine.check import Checker
from mxlint.engine.diagnostics import Diagnostic
from mxlint.findings import Assumption, Edit, Fix, Span, Trait
from mxlint.fixes.apply import apply_fixes
from mxlint.fixes.diff import unified_diff
from mxlint.fixes.write import write_changes
from mxlint.source.document import Document, Position
from mxlint.verify.assumptions import Grounds
from mxlint.verify.bare_net import HYBRIDIZE
from mxlint.verify.programs import UserProgram, shown
from mxlint.verify.results import Result
from mxlint.verify.sources import Line, line_map, statements_at
from mxlint.verify.tunables import WrittenNumber, numbers_after
from mxlint.verify.tuning import within_cores

_MOST_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Edition:
    program: UserProgram
    documents: Mapping[str, Document] = field(default_factory=dict)
    """The files that differ from the user's."""
    fixes: tuple[Fix, ...] = ()
    numbers: Sequence[WrittenNumber] = ()
    """The tunable numbers that those fixes wrote."""


class Key(NamedTuple):
    """Identifies a finding from one edition to the next."""

    code: str
    origin: Line
    """Its line in the user's own file."""


class Spot(NamedTuple):
    """A finding in one edition."""

    key: Key
    diagnostic: Diagnostic
    statements: list[Line]
    traits: tuple[Trait, ...]
    """The traits of its rule."""


@dataclass(frozen=True)
class Candidate:
    """Fixes that are measured, and written, as one."""

    blank: Result
    spots: tuple[Spot, ...]
    tweak: Fix | None = None
    """A change that belongs to no finding."""

    @property
    def keys(self) -> frozenset[Key]:
        if self.tweak:
            return frozenset([Key(self.tweak.title, Line(self.blank.path, self.blank.line or 0))])
        return frozenset(spot.key for spot in self.spots)

    @property
    def fixes(self) -> list[Fix]:
        return list(dict.fromkeys(fix for spot in self.spots if (fix := spot.diagnostic.fix)))

    @property
    def statements(self) -> list[Line]:
        return [statement for spot in self.spots for statement in spot.statements]


class Applied(NamedTuple):
    """What comes of making a candidate's fixes."""

    edition: Edition
    grounds: Grounds
    notes: list[str]


class Unfixable(Exception):
    """Why a candidate's edits cannot be made."""


class Editor:
    def __init__(self, program: UserProgram, checker: Checker, extras: Sequence[str]) -> None:
        self.original = Edition(program)
        self.extras = frozenset(extras)
        """The checker's codes that the user did not ask for."""
        self._checker = checker
        self._traits = {rule.code: rule.traits for rule in checker.rules}
        # For a bare net, an unsaved script shows the linter how the net runs.
        self._outline = dict([program.net.outline(program.path)]) if program.net else {}
        self._paths = [*checker.imported_files(program.path), *self._outline]
        self._originals: dict[str, Document] = {}
        self._spots: dict[Edition, list[Spot]] = {}
        self._outlines: dict[str, Document] = {}
        self.errors: list[str] = []

    def codes_with(self, trait: Trait) -> frozenset[str]:
        return frozenset(code for code, traits in self._traits.items() if trait in traits)

    def spots(self, edition: Edition) -> list[Spot]:
        if edition not in self._spots:
            report = self._checker.check(self._paths, {**self._outline, **edition.documents})
            self.errors += [error for error in report.errors if error not in self.errors]
            for path in self._outline:
                if document := self._checker.document(path):
                    self._outlines[path] = document
            about_files = self.codes_with("about-files")
            self._spots[edition] = [
                self._spot(edition, each)
                for each in report.diagnostics
                if each.code not in about_files and each.path not in self._outline
            ]
        return self._spots[edition]

    def candidates(self, edition: Edition) -> list[Candidate]:
        """Findings are one candidate if they share a fix, or if one rule's edits overlap."""
        groups: list[list[Spot]] = []
        for spot in (each for each in self.spots(edition) if each.diagnostic.fix):
            tied = [group for group in groups if any(_go_together(spot, each) for each in group)]
            groups = [group for group in groups if all(group is not other for other in tied)]
            groups.append([*(each for group in tied for each in group), spot])
        found = [Candidate(self.blank(group), tuple(group)) for group in groups]
        net = edition.program.net
        if net and not any(self._hybridizes(fix) for each in found for fix in each.fixes):
            codes = tuple(sorted(self.codes_with("hybridizes-net")))
            blank = Result(codes, shown(edition.program.path), None, HYBRIDIZE, "not-measured", "")
            found.insert(0, Candidate(blank, ()))
        return found

    def documents_at(self, edition: Edition, lines: Iterable[Line]) -> list[Document]:
        """The checked files that these lines are in."""
        wanted = {line.path for line in lines}
        paths = [path for path in self._paths if os.path.realpath(path) in wanted]
        return [self._read(edition, path) for path in paths]

    def tweaked(self, edition: Edition, tweak: Fix) -> Candidate:
        """A candidate for a change that belongs to no finding."""
        span = tweak.edits[0].span
        _, origin = self._lines_at(edition, span, self.original)
        return Candidate(self._blank((), tweak.title, span.path, origin), (), tweak)

    def blank(self, spots: Sequence[Spot]) -> Result:
        """A result to fill in, placed in the user's own file."""
        origin, first = spots[0].key.origin, spots[0].diagnostic
        codes = tuple(sorted({spot.key.code for spot in spots}))
        title = first.fix.title if first.fix else first.message
        return self._blank(codes, title, first.path, origin)

    def _blank(self, codes: tuple[str, ...], title: str, path: str, origin: Line) -> Result:
        document = self._read(self.original, path)
        place = document.position(document.offset(Position(origin.number)))
        return Result(codes, shown(path), place.line, title, "not-measured", "", place.cell)

    def apply(self, edition: Edition, candidate: Candidate) -> Applied:
        """Make all of the candidate's fixes. Raises Unfixable.

        Of fixes that overlap one is made, and the others are planned again on the result.
        """
        fixed, waiting, notes = edition, list(candidate.spots), []
        made: list[tuple[Fix, Edition]] = []
        if candidate.tweak:
            outcome = apply_fixes([candidate.tweak], functools.partial(self._read, edition))
            fixed = self._with(edition, outcome.documents, outcome.applied)
            made.append((candidate.tweak, edition))
        elif not waiting:
            fixed = _hybridized(edition)
        for _ in range(_MOST_ROUNDS if waiting else 0):
            fixes = list(dict.fromkeys(fix for spot in waiting if (fix := spot.diagnostic.fix)))
            outcome = apply_fixes(fixes, functools.partial(self._read, fixed))
            if not outcome.applied:
                if fixed is edition:
                    raise Unfixable(outcome.refused[0][1])
                break
            made += [(fix, fixed) for fix in outcome.applied]
            fixed = self._with(fixed, outcome.documents, outcome.applied)
            left = {spot.key for spot in waiting if spot.diagnostic.fix not in outcome.applied}
            waiting = [spot for spot in self.spots(fixed) if spot.key in left] if left else []
            if not any(spot.diagnostic.fix for spot in waiting):
                break
        for spot in waiting:
            place = self.original.program.place(*spot.key.origin)
            notes.append(f"{spot.key.code} at {place} is left out: its edits overlap another fix.")
        if fixed.program == edition.program:
            raise Unfixable("it changes nothing")
        if fixed.program.net != edition.program.net:
            notes.append(
                f"Measured with `{HYBRIDIZE}`, which is yours to add where the net is used."
            )
        return Applied(fixed, self._grounds(edition, made), notes)

    def _grounds(self, base: Edition, made: list[tuple[Fix, Edition]]) -> Grounds:
        """Each fix comes with the edition that it was planned on, which its spans refer to."""

        def lines(spans: Iterable[Span], planned_on: Edition) -> list[Line]:
            in_files = (span for span in spans if span.path not in self._outline)
            return [self._lines_at(planned_on, span, base)[1] for span in in_files]

        assumptions = [
            (self._as_run(each), lines(each.places, planned_on))
            for fix, planned_on in made
            for each in fix.rests_on
        ]
        affected = [line for fix, planned_on in made for line in lines(fix.affected, planned_on)]
        return Grounds(assumptions, affected)

    def _as_run(self, assumption: Assumption) -> Assumption:
        """A bare net's outline stands for the script that is really run."""
        is_outline = assumption.program in self._outline
        return assumption._replace(program="") if is_outline else assumption

    def diff(self, old: Edition, new: Edition) -> str:
        return "".join(
            unified_diff(self._read(old, path), document, shown(path))
            for path, document in sorted(new.documents.items())
            if old.documents.get(path) is not document
        )

    def write(self, edition: Edition) -> dict[str, str]:
        """Save all of the edition's files or none; give the reason for each one left alone."""
        old = {path: self._read(self.original, path) for path in edition.documents}
        # Each fix was proved on top of the ones before it, so they are written as one.
        whole = Fix("", tuple(edit for fix in edition.fixes for edit in fix.edits))
        return write_changes(old, edition.documents, [whole])

    def _with(
        self, edition: Edition, documents: Mapping[str, Document], fixes: list[Fix]
    ) -> Edition:
        changed = {**edition.documents, **documents}
        changed = {path: each for path, each in changed.items() if path not in self._outline}
        replacements = {os.path.realpath(path): each.data or b"" for path, each in changed.items()}
        program = dataclasses.replace(edition.program, replacements=replacements)
        numbers = [e for e in numbers_after(edition.numbers, fixes) if e.span.path in changed]
        made = Edition(program, changed, (*edition.fixes, *fixes), numbers)
        return _hybridized(made) if any(map(self._hybridizes, fixes)) else made

    def _hybridizes(self, fix: Fix) -> bool:
        """What a fix does in a bare net's outline is to hybridize the net."""
        return any(edit.span.path in self._outline for edit in fix.edits)

    def _read(self, edition: Edition, path: str) -> Document:
        if document := edition.documents.get(path) or self._outlines.get(path):
            return document
        if path not in self._originals:
            self._originals[path] = self.original.program.document(path)
        return self._originals[path]

    def _spot(self, edition: Edition, diagnostic: Diagnostic) -> Spot:
        if diagnostic.fix:
            finding = diagnostic.finding._replace(fix=within_cores(diagnostic.fix))
            diagnostic = diagnostic._replace(finding=finding)
        for edit in _edits(diagnostic):
            self._read(self.original, edit.span.path)  # now, so that a later edit is noticed
        line, origin = self._lines_at(edition, diagnostic.finding.span, self.original)
        statements = statements_at(edition.program, [line])
        traits = self._traits[diagnostic.code]
        return Spot(Key(diagnostic.code, origin), diagnostic, statements, traits)

    def _lines_at(self, edition: Edition, span: Span, earlier: Edition) -> tuple[Line, Line]:
        """Where the span begins in this edition, and in an earlier one."""
        text, path = self._read(edition, span.path).text, os.path.realpath(span.path)
        number = text.count("\n", 0, span.start) + 1
        origin = line_map(self._read(earlier, span.path).text, text).origin(number)
        return Line(path, number), Line(path, origin)


def together(candidates: Iterable[Candidate], title: str) -> Candidate:
    first, *_ = candidates = list(candidates)
    codes = tuple(sorted({code for each in candidates for code in each.blank.codes}))
    blank = dataclasses.replace(first.blank, codes=codes, title=title)
    return Candidate(blank, tuple(spot for each in candidates for spot in each.spots))


def _hybridized(edition: Edition) -> Edition:
    assert edition.program.net
    net = dataclasses.replace(edition.program.net, hybridize=True)
    return dataclasses.replace(edition, program=dataclasses.replace(edition.program, net=net))


def _edits(diagnostic: Diagnostic) -> tuple[Edit, ...]:
    return diagnostic.fix.edits if diagnostic.fix else ()


def _go_together(first: Spot, second: Spot) -> bool:
    mine, theirs = _edits(first.diagnostic), _edits(second.diagnostic)
    if first.key == second.key or set(mine) == set(theirs):
        return True
    return first.key.code == second.key.code and any(_meet(a, b) for a in mine for b in theirs)


def _meet(a: Edit, b: Edit) -> bool:
    overlaps = a.span.start < b.span.end and b.span.start < a.span.end
    return a == b or (a.span.path == b.span.path and overlaps)
