"""`mxlint compare`: any two programs, measured against each other."""

from __future__ import annotations

import dataclasses
import difflib
import os
from collections.abc import Sequence
from typing import IO, Any

from mxlint.verify.breakdown import study
from mxlint.verify.environment import describe_environment, find_python
from mxlint.verify.isolation.allowance import Hosts
from mxlint.verify.isolation.policy import Isolation
from mxlint.verify.piped_input import PipedInput
from mxlint.verify.programs import UserProgram, find_program, shown
from mxlint.verify.reference import Reference
from mxlint.verify.results import Interrupted, Measurement, Result, VerifyError
from mxlint.verify.revisions import at_revision
from mxlint.verify.runner import Progress
from mxlint.verify.session import DEFAULT_BUDGET, make_runner, with_run_notes
from mxlint.verify.trial import Proposal, run_trial


def compare(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str] | None = None,
    arguments: Sequence[str] = (),
    *,
    python: str | os.PathLike[str] | None = None,
    new_python: str | os.PathLike[str] | None = None,
    device: str = "auto",
    budget: float = DEFAULT_BUDGET,
    module: bool = False,
    input_shapes: Sequence[Sequence[int]] = (),
    train: bool = False,
    profile: bool = True,
    progress: Progress | None = None,
    stdin: IO[Any] | None = None,
    rev: str | None = None,
    allow_network: Hosts = False,
    allow_unguarded: bool = False,
) -> Measurement:
    """Run both programs with `arguments`, and say whether `new` is faster and computes the same.

    Each is a script, a notebook, `file.py:builder` with `input_shapes`, or with `module` a module's
    name. `allow_network` and `allow_unguarded` are as for `verify`. Raises VerifyError if nothing
    can be measured.
    """
    runner = make_runner(device, budget, progress, Isolation(allow_network, allow_unguarded))
    if new is None and rev is None:
        raise VerifyError("name a second program, or a Git revision with --rev")
    piped = PipedInput.of(stdin)
    before, after = (
        find_program(
            os.fspath(target),
            find_python(interpreter),
            arguments,
            is_module=module,
            input_shapes=input_shapes,
            train=train,
            stdin=piped,
        )
        for target, interpreter in ((old, python), (new or old, new_python or python))
    )
    if rev is not None:
        before = at_revision(before, rev)
    title = f"{before.name} against {after.name}"
    blank = Result(
        (), shown(after.path), None, title, "not-measured", "", diff=_diff(before, after)
    )
    reference = Reference.of(runner, before)
    result, rehearsal = run_trial(runner, reference, Proposal(blank, after))
    is_elsewhere = rehearsal and rehearsal.versions and after.python != before.python
    measurement = Measurement(
        "compare",
        before.name,
        describe_environment(reference.rehearsal),
        (result,),
        new_environment=describe_environment(rehearsal) if rehearsal and is_elsewhere else None,
    )
    measurement = with_run_notes(measurement, runner, reference.rehearsal)
    if not profile:
        return measurement
    try:
        return dataclasses.replace(measurement, profile=study(runner, reference.rehearsal).profile)
    except KeyboardInterrupt:
        raise Interrupted(dataclasses.replace(measurement, is_complete=False)) from None


def _diff(before: UserProgram, after: UserProgram) -> str:
    """Of the two scripts, and of the other Python files that differ at a revision."""
    others = [path for path in sorted(before.replacements) if path.endswith(".py")]
    pairs = [(before.path, after.path), *((path, path) for path in others if path != before.path)]
    return "".join(
        f"{line}\n"
        for old, new in pairs
        for line in difflib.unified_diff(
            _lines(before, old), _lines(after, new), shown(old), shown(new), lineterm=""
        )
    )


def _lines(program: UserProgram, path: str) -> list[str]:
    try:
        return program.document(path).source.removesuffix("\n").split("\n")
    except VerifyError:  # it is gone, or is no source
        return []
