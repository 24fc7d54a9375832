"""`mxlint verify`: each finding's fix, measured on the user's own program."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from typing import IO, Any

from mxlint.engine.check import Checker
from mxlint.engine.diagnostics import Diagnostic
from mxlint.engine.errors import UsageError
from mxlint.engine.settings import load_settings
from mxlint.fixes.write import write_changes
from mxlint.source.document import Document
from mxlint.verify.bench import Bench
from mxlint.verify.breakdown import Breakdown
from mxlint.verify.candidates import (
    Candidate,
    Unfixable,
    blank_result,
    find_candidates,
    fixed_documents,
    hybridizing,
    prepare,
    statements_of,
    together,
)
from mxlint.verify.environment import describe_environment, find_python
from mxlint.verify.piped_input import PipedInput
from mxlint.verify.programs import Program, find_program, shown
from mxlint.verify.recording import Request
from mxlint.verify.results import Report, Result, VerifyError
from mxlint.verify.runner import Progress, Runner
from mxlint.verify.session import DEFAULT_BUDGET, break_down, make_runner, with_run_notes

_GPU_ONLY = ("MX202", "MX306", "MX503")
_ABOUT_FILES = "MX0"
# A net or loader is set up once, and its cost falls in a part of every step.
_PART_BY_FAMILY = {"MX1": "python", "MX3": "data"}

Measured = list[tuple[Candidate, Result]]


def verify(
    target: str | os.PathLike[str],
    arguments: Sequence[str] = (),
    *,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    fix: bool = False,
    python: str | os.PathLike[str] | None = None,
    device: str | None = None,
    budget: float = DEFAULT_BUDGET,
    module: bool = False,
    input_shapes: Sequence[Sequence[int]] = (),
    train: bool = False,
    mxnet_version: str | None = None,
    progress: Progress | None = None,
    stdin: IO[Any] | None = None,
) -> Report:
    """Run `target` with `arguments`, as it is and with each fix, and give each fix a verdict.

    `target` is a script, a notebook, `file.py:builder` with `input_shapes`, or with `module` a
    module's name. With `fix`, the fixes that proved faster and equal are written. Raises
    VerifyError if nothing can be measured.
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
    try:
        # No cache: the user's folder is to be just as it was afterwards.
        settings = load_settings(
            program.path, select=select, ignore=ignore, mxnet_version=mxnet_version, no_cache=True
        )
        runner = make_runner(device or settings.device or "auto", budget, progress)
        runner.progress("looking for findings")
        verification = _Verification(runner, program, Checker(settings))
    except UsageError as error:
        raise VerifyError(str(error)) from None
    return verification.run(fix)


class _Verification:
    def __init__(self, runner: Runner, program: Program, checker: Checker) -> None:
        self._runner, self._program, self._checker = runner, program, checker
        outline = dict([program.net.outline(program.path)]) if program.net else {}
        checked = checker.check([*checker.imported_files(program.path), *outline], outline)
        self._notes = list(checked.errors)
        self._unwritten: tuple[str, ...] = ()
        findings = [
            each
            for each in checked.diagnostics
            if not each.code.startswith(_ABOUT_FILES) and each.path not in outline
        ]
        self._unfixed = [each for each in findings if not each.fix]
        fixed = [each for each in findings if each.fix]
        self._candidates = find_candidates(fixed, self._read, next(iter(outline), None))
        if program.net and not any(each.hybridizes_bare_net for each in self._candidates):
            self._candidates.insert(0, hybridizing(program))
        awaited = tuple(dict.fromkeys(s for each in self._candidates for s in each.statements))
        self._unfixed_statements = statements_of(self._unfixed, self._read)
        watched = tuple(dict.fromkeys(awaited + self._unfixed_statements))
        self._bench = Bench(runner, Request(program, watched, awaited=len(awaited)))

    def _read(self, path: str) -> Document:
        return self._checker.document(path) or self._program.document(path)

    def run(self, should_write: bool) -> Report:
        measured = [(candidate, self._measure(candidate)) for candidate in self._candidates]
        measured = self._retry_together(measured, ("no-gain", "inconclusive"))
        measured = self._retry_together(measured, ("broke",))
        accepted = [pair for pair in measured if pair[1].verdict == "faster"]
        combined = None
        if len(accepted) > 1:
            combined = self._measure(_all_of(accepted, "all accepted fixes together"))
            if combined.verdict in ("changed", "broke", "slower", "not-measured"):
                accepted = [max(accepted, key=lambda pair: pair[1].speedup or 0)]
                self._notes.append("The fixes do not go together: take only the fastest.")
        breakdown = break_down(self._runner, self._bench, list(self._unfixed_statements))
        written = self._write(accepted) if should_write and accepted else ()
        results = [
            dataclasses.replace(result, applied=_is_written(candidate, accepted, written))
            for candidate, result in measured
        ]
        results += [self._without_fix(finding, breakdown) for finding in self._unfixed]
        report = Report(
            "verify",
            self._program.name,
            describe_environment(self._bench.original),
            tuple(results),
            combined,
            breakdown.profile,
            notes=tuple(self._notes),
            written=written,
            unwritten=self._unwritten,
        )
        return with_run_notes(report, self._runner, self._bench)

    def _measure(self, candidate: Candidate) -> Result:
        try:
            blank, request = prepare(candidate, self._program, self._read)
        except Unfixable as why:
            return dataclasses.replace(candidate.blank, reason=f"the fix cannot be made: {why}")
        return self._bench.measure(blank, request, candidate.statements, candidate.changes_draws)

    def _retry_together(self, measured: Measured, verdicts: tuple[str, ...]) -> Measured:
        """Two waits in one loop, say: mending either alone gains nothing."""
        left = [pair for pair in measured if pair[1].verdict in verdicts]
        if len(left) < 2:
            return measured
        candidate = _all_of(left, f"{len(left)} fixes that only gain together")
        result = self._measure(candidate)
        if result.verdict != "faster":
            return measured
        return [*(pair for pair in measured if pair not in left), (candidate, result)]

    def _write(self, accepted: Measured) -> tuple[str, ...]:
        candidate = _all_of(accepted, "")
        new = fixed_documents(candidate, self._read)
        failures = write_changes({path: self._read(path) for path in new}, new, [candidate.fix])
        self._notes += [f"{shown(path)} was not fixed: {why}." for path, why in failures.items()]
        self._unwritten = tuple(map(shown, failures))
        return tuple(shown(path) for path in new if path not in failures)

    def _without_fix(self, finding: Diagnostic, breakdown: Breakdown) -> Result:
        statements, original = statements_of([finding], self._read), self._bench.original
        share = next((breakdown.shares[s] for s in statements if s in breakdown.shares), None)
        part = _PART_BY_FAMILY.get(finding.code[:3])
        reason, notes = "no automatic fix", [note.message for note in finding.notes]
        if statements and original.time_reached(statements[0]) is None:
            reason += ", and its code was never reached"
        elif finding.code in _GPU_ONLY and "gpu" not in describe_environment(original).device:
            reason += ", and its cost shows only on a GPU"
        elif share is None and part and breakdown.profile:
            share = getattr(breakdown.profile, part)
            notes.append(f"The share is the whole {part} part of the step.")
        elif share is None:
            reason += ", and its code did not run in the steps that were studied"
        return dataclasses.replace(
            blank_result([finding]), reason=reason, share_of_step=share, notes=tuple(notes)
        )


def _all_of(measured: Measured, title: str) -> Candidate:
    return together([candidate for candidate, _ in measured], title)


def _is_written(candidate: Candidate, accepted: Measured, written: tuple[str, ...]) -> bool:
    return bool(written and candidate.fixes) and any(candidate is each for each, _ in accepted)
