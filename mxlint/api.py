"""The public Python interface: the commands' work, as functions that return data."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mxlint.engine.check import Checker
from mxlint.engine.diagnostics import Diagnostic, Report
from mxlint.engine.errors import UsageError
from mxlint.engine.settings import starting_settings
from mxlint.findings import Severity
from mxlint.fixes.diff import unified_diff
from mxlint.report.text import relative
from mxlint.verify.comparison import compare
from mxlint.verify.gate import Gate
from mxlint.verify.results import Interrupted, Measurement, VerifyError
from mxlint.verify.verification import verify

__all__ = [
    "Diagnostic",
    "FixResult",
    "Gate",
    "Interrupted",
    "Measurement",
    "Report",
    "Severity",
    "UsageError",
    "VerifyError",
    "check",
    "compare",
    "fix",
    "verify",
]

StrPath = str | os.PathLike[str]


class FixResult(NamedTuple):
    fixed: int
    """How many findings are gone."""
    files: dict[str, bytes]
    """The new content of each changed file, by absolute path."""
    diff: str
    remaining: Report
    left_alone: dict[str, str]
    """Why each of these files could not be written. They count in none of the other changes."""


def check(
    paths: StrPath | Iterable[StrPath] = ".",
    *,
    sources: Mapping[str, str | bytes] | None = None,
    config: StrPath | None = None,
    jobs: int | None = 1,
    **settings: object,
) -> Report:
    """Check files and folders. Raises UsageError for a bad path or setting.

    `sources` stand in for what their paths hold on disk. `settings` override `[tool.mxlint]`,
    with underscores for dashes. `jobs=None` uses every core.
    """
    listed = _listed(paths)
    return _checker(listed, config, jobs, settings).check(listed, sources)


def fix(
    paths: StrPath | Iterable[StrPath] = ".",
    *,
    write: bool = True,
    config: StrPath | None = None,
    jobs: int | None = 1,
    **settings: object,
) -> FixResult:
    """Make the safe fixes, or with `unsafe_fixes=True` all of them. See `check`."""
    listed = _listed(paths)
    checker = _checker(listed, config, jobs, settings)
    result = checker.fix(listed)
    left_alone = result.write() if write else {}
    new = {
        path: document for path, document in sorted(result.new.items()) if path not in left_alone
    }
    return FixResult(
        sum(count for (path, _), count in result.counts.items() if path not in left_alone),
        {path: document.encoding.encode(document.raw) for path, document in new.items()},
        "".join(unified_diff(result.old[path], new[path], relative(path)) for path in new),
        checker.check(listed) if left_alone else result.report,
        left_alone,
    )


def _listed(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _checker(
    paths: list[StrPath], config: StrPath | None, jobs: int | None, settings: Mapping[str, object]
) -> Checker:
    file = None if config is None else os.fspath(config)
    start = starting_settings(paths[0] if paths else ".", config=file, **settings)
    return Checker(start, jobs=jobs)
