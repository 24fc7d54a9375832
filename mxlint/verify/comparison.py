"""`mxlint compare`: any two programs, measured against each other."""

from __future__ import annotations

import os
from collections.abc import Sequence

from mxlint.verify.bench import Bench
from mxlint.verify.environment import describe_environment, find_python
from mxlint.verify.programs import find_program, shown
from mxlint.verify.recording import Request
from mxlint.verify.results import Report, Result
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
    new: str | os.PathLike[str],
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
) -> Report:
    """Run both programs with `arguments`, and say whether `new` is faster and computes the same.

    Each is a script, a notebook, `file.py:builder` with `input_shapes`, or with `module` a module's
    name. Raises VerifyError if nothing can be measured.
    """
    runner = make_runner(device, budget, progress)
    before, after = (
        find_program(
            os.fspath(target),
            find_python(interpreter),
            arguments,
            is_module=module,
            input_shapes=input_shapes,
            train=train,
        )
        for target, interpreter in ((old, python), (new, new_python or python))
    )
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
