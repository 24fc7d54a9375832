"""From findings to the changed programs that are worth a measurement."""

from __future__ import annotations

import dataclasses
import difflib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mxlint.engine.diagnostics import Diagnostic
from mxlint.findings import Edit, Fix
from mxlint.fixes.apply import apply_fixes
from mxlint.fixes.diff import unified_diff
from mxlint.source.document import Document
from mxlint.verify.bare_net import HYBRIDIZE
from mxlint.verify.programs import Program, Statement, shown, statements_at
from mxlint.verify.recording import Request
from mxlint.verify.results import Result

Read = Callable[[str], Document]


@dataclass(frozen=True)
class Candidate:
    """Fixes that are measured, and written, as one."""

    blank: Result
    fixes: tuple[Fix, ...]
    statements: tuple[Statement, ...]
    """Where the findings lie in the original."""
    hybridizes_bare_net: bool = False

    @property
    def changes_draws(self) -> bool:
        return any(fix.changes_draws for fix in self.fixes)

    @property
    def fix(self) -> Fix:
        """As one fix, insertions at one offset follow each other and do not conflict."""
        edits: list[Edit] = []
        for fix in self.fixes:
            edits += [edit for edit in fix.edits if edit not in edits]
        return Fix(self.blank.title, tuple(edits))


class Unfixable(Exception):
    """Why a candidate's edits cannot be made."""


def blank_result(diagnostics: Sequence[Diagnostic]) -> Result:
    first = diagnostics[0]
    codes = tuple(sorted({diagnostic.code for diagnostic in diagnostics}))
    title = first.fix.title if first.fix else first.message
    return Result(codes, shown(first.path), first.line, title, "not-measured", "", cell=first.cell)


def statements_of(diagnostics: Sequence[Diagnostic], read: Read) -> tuple[Statement, ...]:
    found = []
    for span in (diagnostic.finding.span for diagnostic in diagnostics):
        document = read(span.path)
        found += statements_at(document, [document.text.count("\n", 0, span.start) + 1])
    return tuple(dict.fromkeys(found))


def find_candidates(
    diagnostics: Sequence[Diagnostic], read: Read, outline: str | None
) -> list[Candidate]:
    """Findings whose edits are the same or overlap are one candidate. The likeliest gain is first.

    `outline` is the unsaved script of a bare net: what a fix does there is to hybridize the net.
    """
    groups: list[list[Diagnostic]] = []
    for diagnostic in sorted(diagnostics, key=lambda each: -each.finding.gain):
        tied = [group for group in groups if any(_collide(diagnostic, other) for other in group)]
        if tied:
            tied[0] += [*(other for group in tied[1:] for other in group), diagnostic]
            groups = [group for group in groups if all(group is not other for other in tied[1:])]
        else:
            groups.append([diagnostic])
    candidates = []
    for group in groups:
        fixes = list(dict.fromkeys(each.fix for each in group if each.fix))
        fixes = apply_fixes(fixes, read).applied or fixes
        in_files = tuple(
            fix._replace(edits=tuple(edit for edit in fix.edits if edit.span.path != outline))
            for fix in fixes
        )
        is_hybridizing = in_files != tuple(fixes)
        candidates.append(
            Candidate(blank_result(group), in_files, statements_of(group, read), is_hybridizing)
        )
    return candidates


def hybridizing(program: Program) -> Candidate:
    blank = Result(("MX101",), shown(program.path), None, HYBRIDIZE, "not-measured", "")
    return Candidate(blank, (), (), hybridizes_bare_net=True)


def together(candidates: Sequence[Candidate], title: str) -> Candidate:
    codes = tuple(sorted({code for each in candidates for code in each.blank.codes}))
    return Candidate(
        dataclasses.replace(candidates[0].blank, codes=codes, title=title),
        tuple(fix for each in candidates for fix in each.fixes),
        tuple(dict.fromkeys(statement for each in candidates for statement in each.statements)),
        any(each.hybridizes_bare_net for each in candidates),
    )


def _collide(first: Diagnostic, second: Diagnostic) -> bool:
    assert first.fix and second.fix
    return any(_meet(a, b) for a in first.fix.edits for b in second.fix.edits)


def _meet(a: Edit, b: Edit) -> bool:
    overlaps = a.span.start < b.span.end and b.span.start < a.span.end
    return a == b or (a.span.path == b.span.path and overlaps)


def fixed_documents(candidate: Candidate, read: Read) -> dict[str, Document]:
    if not candidate.fixes:
        return {}
    outcome = apply_fixes([candidate.fix], read)
    if outcome.refused:
        raise Unfixable(outcome.refused[0][1])
    return outcome.documents


def prepare(candidate: Candidate, program: Program, read: Read) -> tuple[Result, Request]:
    """The result to fill in, with its diff, and the program to run. Raises Unfixable."""
    documents = fixed_documents(candidate, read)
    replacements = {os.path.realpath(path): new.data or b"" for path, new in documents.items()}
    changed = dataclasses.replace(program, replacements=replacements)
    notes = []
    if candidate.hybridizes_bare_net and program.net:
        changed = dataclasses.replace(changed, net=dataclasses.replace(program.net, hybridize=True))
        notes.append(f"Measured with `{HYBRIDIZE}`, which is yours to add where the net is used.")
    added = {path: list(_new_lines(read(path), new)) for path, new in documents.items()}
    watched = tuple(
        statement
        for path, lines in added.items()
        for statement in statements_at(documents[path], [number for number, _ in lines])
    )
    awaits_use = any(".hybridize(" in text for lines in added.values() for _, text in lines)
    diff = "".join(unified_diff(read(path), new, shown(path)) for path, new in documents.items())
    blank = dataclasses.replace(candidate.blank, diff=diff, notes=tuple(notes))
    return blank, Request(changed, watched, len(watched), awaits_use)


def _new_lines(old: Document, new: Document) -> Iterator[tuple[int, str]]:
    lines = new.text.split("\n")
    matcher = difflib.SequenceMatcher(None, old.text.split("\n"), lines)
    for change, _, _, start, end in matcher.get_opcodes():
        if change != "equal":
            yield from enumerate(lines[start:end], start + 1)
