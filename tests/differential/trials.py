"""Make the safe fixes in one program, and see whether it still does the same."""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from outcomes import difference

from mxlint.engine.check import Checker
from mxlint.engine.settings import load_settings


class Trial(NamedTuple):
    codes: frozenset[str]
    """The rules whose findings were fixed."""
    was_run: bool = False
    invalid: str | None = None
    """Why the original proves nothing."""
    harm: str | None = None
    culprits: frozenset[str] = frozenset()
    """The rules whose fixes do harm alone; or all, if they only do so together."""
    errors: tuple[str, ...] = ()
    """Internal errors of mxlint."""


def write_files(files, folder):
    folder.mkdir(parents=True)
    for name, text in {"pyproject.toml": "", **files}.items():
        (folder / name).write_text(text)
    return folder


def fix_safely(folder, **settings):
    """What `mxlint check --fix` does. Gives the codes that were fixed, and any internal errors."""
    fixed = Checker(load_settings(folder, no_cache=True, **settings), jobs=1).fix([folder])
    errors = (*fixed.report.errors, *fixed.write().values())
    return frozenset(code for _, code in fixed.counts), errors


def try_program(program, folder, runner, always_run=False):
    """Leaves the original in `folder/before`, and the fixed program in `folder/after`."""
    scripts, before = program.scripts, write_files(program.files, folder / "before")
    after = shutil.copytree(before, folder / "after")
    codes, errors = fix_safely(after)
    trial = Trial(codes, was_run=bool(codes) or always_run, errors=errors)
    if not trial.was_run:
        return trial
    original = runner.run(before, scripts)
    if original.status:
        return trial._replace(invalid=f"exit status {original.status}\n{original.errors[-1500:]}")
    harm = difference(original, runner.run(after, scripts)) if codes else None
    if harm and (noise := difference(original, runner.run(before, scripts))):
        return trial._replace(invalid=f"two runs of the original differ in {noise}")
    if not harm:
        return trial

    def harms_alone(code):
        with tempfile.TemporaryDirectory() as scratch:
            alone = write_files(program.files, Path(scratch, code))
            fix_safely(alone, select=[code])
            return difference(original, runner.run(alone, scripts))

    culprits = frozenset(filter(harms_alone, codes)) if len(codes) > 1 else codes
    return trial._replace(harm=harm, culprits=culprits or codes)
