"""`mxlint verify`: the fixes that make the user's own program faster, each with its proof."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

from mxlint.engine.catalogue import Selection
from mxlint.engine.check import Checker
from mxlint.engine.errors import UsageError
from mxlint.engine.settings import Settings, load_settings
from mxlint.verify.editions import Editor, Spot
from mxlint.verify.environment import describe_environment, find_python
from mxlint.verify.isolation.allowance import Hosts
from mxlint.verify.isolation.policy import Isolation
from mxlint.verify.limited_checker import LimitedChecker
from mxlint.verify.piped_input import PipedInput
from mxlint.verify.process import OutOfTime
from mxlint.verify.programs import UserProgram, find_program, shown
from mxlint.verify.reference import Reference
from mxlint.verify.rehearsal import Rehearsal
from mxlint.verify.results import Interrupted, Measurement, Result, VerifyError
from mxlint.verify.runner import Progress, Runner
from mxlint.verify.search import Search
from mxlint.verify.session import DEFAULT_BUDGET, make_runner, with_run_notes


def verify(
    target: str | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    fix: bool = False,
    unsafe_fixes: bool = False,
    python: str | os.PathLike[str] | None = None,
    device: str | None = None,
    budget: float = DEFAULT_BUDGET,
    module: bool = False,
    input_shapes: Sequence[Sequence[int]] = (),
    train: bool = False,
    mxnet_version: str | None = None,
    progress: Progress | None = None,
    stdin: IO[Any] | None = None,
    time_limit: float | None = None,
    allow_network: Hosts = False,
    allow_unguarded: bool = False,
) -> Measurement:
    """Run `target` with `arguments`, as it is and with each fix, and give each fix a verdict.

    `target` is a script, a notebook, `file.py:builder` with `input_shapes`, or with `module` a
    module's name. With `fix`, the fixes that proved faster and equal are written; those with open
    assumptions only with `unsafe_fixes`. After `time_limit` seconds, the best result so far is
    given. `allow_network` is True, or the hosts that the program may reach. `allow_unguarded` runs
    it even where the kernel cannot protect files. Raises VerifyError if nothing can be measured.
    """
    program = find_program(
        os.fspath(target),
        find_python(python),
        arguments,
        is_module=module,
        input_shapes=input_shapes,
        train=train,
        stdin=PipedInput.of(stdin),
    )

    def settings_for(version: str | None, also: Sequence[str] = ()) -> Settings:
        # No cache: the user's folder is to be just as it was afterwards.
        return load_settings(
            program.path,
            select=select,
            extend_select=also or None,
            ignore=ignore,
            mxnet_version=version,
            no_cache=True,
        )

    try:
        settings = settings_for(mxnet_version)
        if settings.error:
            raise UsageError(settings.error)
        rules = Checker(settings).rules
        chosen = Selection(settings, rules)  # an unknown code fails early
        optional = {rule.code for rule in rules if "tried-if-python-bound" in rule.traits}
        extras = [] if settings.select else sorted(optional - chosen.codes - chosen.ignored)
        isolation = Isolation(allow_network, allow_unguarded)
        runner = make_runner(
            device or settings.device or "auto", budget, progress, isolation, time_limit
        )
        original = Reference.of(runner, program)
        runner.progress("looking for findings")
        version = mxnet_version or _running_version(original.rehearsal)
        editor = _analysed(program, LimitedChecker(settings_for(version, extras), runner), extras)
        search = Search(runner, editor, original, tunes=not select, unsafe_fixes=unsafe_fixes)
        measurement = _optimise(runner, editor, original, search)
        return _written(measurement, editor, search) if fix else measurement
    except UsageError as error:
        raise VerifyError(str(error)) from None
    except OutOfTime:
        raise VerifyError(f"the time limit came before {program.name} had run once") from None


def _analysed(program: UserProgram, checker: Checker, extras: Sequence[str]) -> Editor:
    try:
        editor = Editor(program, checker, extras)
        editor.spots(editor.original)
    except OutOfTime:
        raise VerifyError(f"the time limit came before {program.name} had been analysed") from None
    return editor


def _running_version(rehearsal: Rehearsal) -> str | None:
    found = rehearsal.versions and re.match(r"\d+\.\d+(\.\d+)?", rehearsal.versions.mxnet)
    return found[0] if found else None


def _optimise(runner: Runner, editor: Editor, original: Reference, search: Search) -> Measurement:
    report = _Reporter(runner, editor, original.rehearsal, search)
    try:
        search.run()
        editor.spots(search.best)  # the report needs these
    except OutOfTime:
        search.is_out_of_time = True
    except KeyboardInterrupt:
        raise Interrupted(report.measurement("the run was interrupted")) from None
    return report.measurement(
        "too little of the time limit was left" if search.is_out_of_time else None
    )


def _written(measurement: Measurement, editor: Editor, search: Search) -> Measurement:
    failures = editor.write(search.best)
    written = tuple(shown(path) for path in search.best.documents if path not in failures)
    results = (
        dataclasses.replace(each, applied=bool(each.accepted and each.diff and written))
        for each in measurement.results
    )
    notes = (f"{shown(path)} was not fixed: {why}." for path, why in failures.items())
    return dataclasses.replace(
        measurement,
        results=tuple(results),
        notes=(*measurement.notes, *notes),
        written=written,
        unwritten=tuple(map(shown, failures)),
    )


@dataclasses.dataclass
class _Reporter:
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
        is_measured_whole = combined is not None and len(search.gains) > 1 and combined.speedup
        if len(search.gains) > 1 and not is_measured_whole:
            notes.append("The whole gain is the product of its parts; it was not timed as one.")
        parts = [gain.attempt.result for gain in search.gains]
        parts = [combined] if combined and is_measured_whole else parts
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
        """The user's own findings that no trial is about."""
        editor, search = self.editor, self.search
        tried = {key for keys in search.attempts for key in keys}
        left = {spot.key for spot in editor.spots(search.best)} if not why_cut_off else None
        for spot in editor.spots(editor.original):
            if spot.key in tried or spot.key.code in editor.extras:
                continue
            if left is not None and spot.key not in left:
                reason = "the accepted fixes have removed this finding too"
                yield dataclasses.replace(editor.blank([spot]), reason=reason)
            elif spot.diagnostic.fix:
                reason = why_cut_off or "its fix can no longer be made after the accepted ones"
                yield dataclasses.replace(editor.blank([spot]), reason=reason)
            else:
                yield self._without_fix(spot)

    def _without_fix(self, spot: Spot) -> Result:
        share = self.search.breakdown.share_of(spot.traits, spot.statements)
        reason, notes = "no automatic fix", [note.message for note in spot.diagnostic.notes]
        if spot.statements and spot.statements[0] not in self.original.ran:
            reason, share = reason + ", and its code was never reached", None
        elif (
            "costs-only-on-gpu" in spot.traits
            and "gpu" not in describe_environment(self.original).device
        ):
            reason += ", and its cost shows only on a GPU"
        elif share is None:
            reason += ", and its code did not run in the steps that were studied"
        return dataclasses.replace(
            self.editor.blank([spot]), reason=reason, share_of_step=share, notes=tuple(notes)
        )
