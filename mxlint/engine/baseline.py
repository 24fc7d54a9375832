"""Findings that a project has accepted, recognised wherever their lines move."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Sequence

from mxlint.engine.diagnostics import Diagnostic, Report
from mxlint.engine.errors import UsageError
from mxlint.engine.textfiles import read_text

DEFAULT_NAME = "mxlint-baseline.json"
_VERSION = 1

_Key = tuple[str, str, str]


def new_findings(diagnostics: Sequence[Diagnostic], path: str) -> list[Diagnostic]:
    """Those that the baseline at `path` does not cover."""
    accepted = _read(path)
    new = []
    for diagnostic in diagnostics:
        key = _key(diagnostic, path)
        accepted[key] -= 1
        if accepted[key] < 0:
            new.append(diagnostic)
    return new


def write_baseline(report: Report, path: str) -> None:
    """Entries for files that exist and were not checked are kept."""
    checked = {_relative(file, path) for file in report.files}
    counts = Counter(_key(diagnostic, path) for diagnostic in report.diagnostics)
    if os.path.exists(path) and os.path.getsize(path):
        for key, count in _read(path).items():
            if key[0] not in checked and os.path.exists(
                os.path.join(os.path.dirname(path), key[0])
            ):
                counts[key] = count
    findings = [
        {"path": file, "code": code, "source": source, "count": count}
        for (file, code, source), count in sorted(counts.items())
    ]
    temporary = f"{path}.{os.getpid()}"
    try:
        with open(temporary, "w", encoding="ascii", newline="\n") as output:
            output.write(json.dumps({"version": _VERSION, "findings": findings}, indent=2) + "\n")
        os.replace(temporary, path)
    except OSError as error:
        if os.path.exists(temporary):
            os.unlink(temporary)
        raise UsageError(f"cannot write the baseline {path}: {error.strerror}") from None


def _relative(file: str, baseline: str) -> str:
    return os.path.relpath(file, os.path.dirname(baseline)).replace(os.sep, "/")


def _key(diagnostic: Diagnostic, baseline: str) -> _Key:
    """Indenting a line, spacing it anew or changing its comment or quotes keeps its key."""
    code = diagnostic.place.source.partition("#")[0].replace("'", '"')
    return _relative(diagnostic.path, baseline), diagnostic.code, "".join(code.split())[:200]


def _read(path: str) -> Counter[_Key]:
    counts: Counter[_Key] = Counter()
    try:
        document = json.loads(read_text(path))
        version, findings = document["version"], document["findings"]
        if version != _VERSION:
            raise UsageError(
                f"the baseline {path} has version {version!r}, and this mxlint reads {_VERSION}; "
                "delete it and run `mxlint check --write-baseline`"
            )
        for entry in findings:
            key, count = (
                (str(entry["path"]), str(entry["code"]), str(entry["source"])),
                entry["count"],
            )
            if not isinstance(count, int):
                raise ValueError(f"a count for {key[0]} is {count!r}, not a whole number")
            counts[key] += count
    except OSError as error:
        raise UsageError(
            f"cannot read the baseline {path}: {error.strerror}; `--write-baseline` makes one"
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} is not an mxlint baseline: {cause}") from None
    return counts
