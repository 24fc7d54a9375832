"""Make fixes in one program, and see whether it still does the same."""

import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from outcomes import difference

from mxlint.engine.check import Checker
from mxlint.engine.settings import load_settings

GRAPH_RULES = ("MX101", "MX102", "MX103", "MX104", "MX105", "MX112")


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


def fix_graphs(folder, select=GRAPH_RULES):
    """Also the unsafe fixes, unless one has an open assumption, which a program need not meet."""
    checker = Checker(load_settings(folder, no_cache=True, select=select), jobs=1)
    fixes = [each.fix for each in checker.check([folder]).diagnostics if each.fix]
    is_open = any(each.kind == "open" for fix in fixes for each in fix.rests_on)
    return fix_safely(folder, select=select, unsafe_fixes=not is_open)


def try_program(program, folder, runner, always_run=False, fix=fix_safely):
    """Leaves the original in `folder/before`, and the fixed program in `folder/after`."""
    scripts, before = program.scripts, write_files(program.files, folder / "before")
    after = shutil.copytree(before, folder / "after")
    codes, errors = fix(after)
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
            fix(alone, select=[code])
            return difference(original, runner.run(alone, scripts))

    culprits = frozenset(filter(harms_alone, codes)) if len(codes) > 1 else codes
    return trial._replace(harm=harm, culprits=culprits or codes)
