"""`mxlint compare`: any two programs, measured against each other."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Any

from mxlint.verify.bench import Bench
from mxlint.verify.environment import describe_environment, find_python
from mxlint.verify.piped_input import PipedInput
from mxlint.verify.programs import find_program, shown
from mxlint.verify.recording import Request
from mxlint.verify.results import Report, Result, VerifyError
from mxlint.verify.revisions import at_revision
from mxlint.verify.runner import Progress
from mxlint.verify.session import (
    DEFAULT_BUDGET,
    break_down,
    make_runner,
    unified_diff,
    with_run_notes,
)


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
) -> Report:
    """Run both programs with `arguments`, and say whether `new` is faster and computes the same.

    Each is a script, a notebook, `file.py:builder` with `input_shapes`, or with `module` a module's
    name. Raises VerifyError if nothing can be measured.
    """
    runner = make_runner(device, budget, progress)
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
    diff = unified_diff(
        shown(before.path),
        before.document(before.path).source,
        shown(after.path),
        after.document(after.path).source,
    )
    title = f"{before.name} against {after.name}"
    blank = Result((), shown(after.path), None, title, "not-measured", "", diff=diff)
    bench = Bench(runner, Request(before))
    result = bench.measure(blank, Request(after))
    recording = bench.last_new
    is_elsewhere = recording is not None and recording.environment and after.python != before.python
    report = Report(
        "compare",
        before.name,
        describe_environment(bench.original),
        (result,),
        profile=break_down(runner, bench, []).profile if profile else None,
        new_environment=describe_environment(recording) if recording and is_elsewhere else None,
    )
    return with_run_notes(report, runner, bench)
