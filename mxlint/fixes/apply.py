"""Apply one set of fixes to documents in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from mxlint.findings import Edit, Fix
from mxlint.fixes.choose import choose, contradicts_itself, edits_by_path
from mxlint.fixes.rewrite import EditRefused, rewrite
from mxlint.source.document import Document, Unreadable


class Outcome(NamedTuple):
    """A fix that is in neither list was left out because it conflicts with an applied one."""

    documents: dict[str, Document]
    """The files that changed, by path. Each one's `data` holds its new bytes."""
    applied: list[Fix]
    refused: list[tuple[Fix, str]]
    """Fixes that cannot be made even alone, with the reason."""


def apply_fixes(fixes: Sequence[Fix], read: Callable[[str], Document]) -> Outcome:
    """Apply as many fixes as possible, each whole or not at all. In a conflict, the earlier wins.

    `read` gives the document that the fixes were planned on.
    """
    applier = _Applier(read)
    waiting = [fix for fix in fixes if applier.is_well_formed(fix)]
    while waiting and not applier.applied:
        chosen = choose(waiting)
        applier.add(chosen)
        tried = set(chosen)
        waiting = [fix for fix in waiting if fix not in tried]
    return Outcome(applier.changed_documents(applier.applied), applier.applied, applier.refused)


class _Applier:
    def __init__(self, read: Callable[[str], Document]) -> None:
        self.original = cache(read)
        self.applied: list[Fix] = []
        self.refused: list[tuple[Fix, str]] = []
        self.rewritten: dict[tuple[Edit, ...], Document] = {}

    def is_well_formed(self, fix: Fix) -> bool:
        try:
            if contradicts_itself(fix):
                raise EditRefused("its edits overlap")
            if all(self.original(path).text[a:b] == text for (path, a, b), text in fix.edits):
                raise EditRefused("it changes nothing")
        except (EditRefused, Unreadable) as error:
            self.refused.append((fix, str(error)))
            return False
        return True

    def changed_documents(self, fixes: list[Fix]) -> dict[str, Document]:
        documents = {}
        for path, edits in edits_by_path(fixes).items():
            if edits not in self.rewritten:
                self.rewritten[edits] = rewrite(self.original(path), edits)
            if self.rewritten[edits].raw != self.original(path).raw:
                documents[path] = self.rewritten[edits]
        return documents

    def obstacle(self, fixes: list[Fix]) -> str | None:
        try:
            self.changed_documents(fixes)
        except (EditRefused, Unreadable) as error:
            return str(error)
        return None

    def add(self, fixes: list[Fix]) -> None:
        """Apply the fixes. If that fails, try each half, so that one bad fix blocks no other."""
        if self.obstacle(self.applied + fixes) is None:
            self.applied += fixes
        elif len(fixes) > 1:
            self.add(fixes[: len(fixes) // 2])
            self.add(fixes[len(fixes) // 2 :])
        elif reason := self.obstacle(fixes):
            self.refused.append((fixes[0], reason))
