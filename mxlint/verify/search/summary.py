"""The measurement that `verify` reports for a search."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator

from mxlint.verify.environment import describe_environment
from mxlint.verify.launch.runner import Runner
from mxlint.verify.rehearsal.rehearse import Rehearsal
from mxlint.verify.results import Measurement, Result
from mxlint.verify.run_notes import with_run_notes
from mxlint.verify.search.strategy import Search
from mxlint.verify.search.variants import Editor, TrackedFinding


@dataclasses.dataclass
class Summary:
    """Turns the state of a search, finished or not, into a measurement."""

    runner: Runner
    editor: Editor
    original: Rehearsal
    search: Search

    def measurement(self, why_cut_off: str | None) -> Measurement:
        search, program = self.search, self.original.program
        tried = [attempt.result for attempt in search.attempts.values()]
        tried.sort(key=lambda result: (not result.accepted, result.verdict == "not-measured"))
        notes = [*self.editor.errors, *search.notes]
        if why_cut_off:
            notes.append(f"This is the best result so far: {why_cut_off}.")
        combined = search.combined
        parts = [gain.attempt.result for gain in search.gains]
        if len(parts) > 1 and combined and combined.speedup:
            parts = [combined]
        elif len(parts) > 1:
            notes.append("The whole gain is the product of its parts; it was not timed as one.")
        measurement = Measurement(
            "verify",
            program.name,
            describe_environment(self.original),
            (*tried, *self._untried(why_cut_off)),
            combined,
            search.breakdown.profile,
            notes=tuple(notes),
            speedup=math.prod(each.speedup or 1 for each in parts) if parts else None,
            step_speedup=math.prod(each.step_speedup or 1 for each in parts) if parts else None,
            diff=self.editor.diff(self.editor.original, search.best),
            is_complete=not why_cut_off,
        )
        return with_run_notes(measurement, self.runner, self.original)

    def _untried(self, why_cut_off: str | None) -> Iterator[Result]:
        """A result for each finding in the user's program that was never tried."""
        editor, search = self.editor, self.search
        tried = {key for keys in search.attempts for key in keys}
        left = (
            {finding.key for finding in editor.findings(search.best)} if not why_cut_off else None
        )
        for finding in editor.findings(editor.original):
            if finding.key in tried or finding.key.code in editor.extras:
                continue
            if left is not None and finding.key not in left:
                reason = "the accepted fixes have removed this finding too"
                yield dataclasses.replace(editor.unmeasured_result([finding]), reason=reason)
            elif finding.diagnostic.fix:
                reason = why_cut_off or "its fix can no longer be made after the accepted ones"
                yield dataclasses.replace(editor.unmeasured_result([finding]), reason=reason)
            else:
                yield self._without_fix(finding)

    def _without_fix(self, finding: TrackedFinding) -> Result:
        share = self.search.breakdown.share_of(finding.traits, finding.statements)
        reason, notes = "no automatic fix", [note.message for note in finding.diagnostic.notes]
        if finding.statements and finding.statements[0] not in self.original.ran:
            reason, share = reason + ", and its code was never reached", None
        elif (
            "costs-only-on-gpu" in finding.traits
            and "gpu" not in describe_environment(self.original).device
        ):
            reason += ", and its cost shows only on a GPU"
        elif share is None:
            reason += ", and its code did not run in the steps that were studied"
        return dataclasses.replace(
            self.editor.unmeasured_result([finding]),
            reason=reason,
            share_of_step=share,
            notes=tuple(notes),
        )
