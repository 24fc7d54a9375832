"""Findings that a project has accepted, recognised wherever their lines move."""

from __future__ import annotations

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from mxlint.engine.diagnostics import Diagnostic, Place, Report
from mxlint.engine.errors import UsageError
from mxlint.engine.textfiles import read_text

DEFAULT_NAME = "mxlint-baseline.json"
_VERSION = 1
_SOURCE_SUFFIXES = (".py", ".pyi", ".pyw", ".pyx", ".ipynb")

_Key = tuple[str, str, str]
"""A relative path, a rule's code and the text of a line."""


def new_findings(diagnostics: Sequence[Diagnostic], path: str) -> list[Diagnostic]:
    """The diagnostics that the baseline at `path` does not cover.

    An entry also covers a finding with a note that points at the entry's line. So the baseline
    stays valid if a later mxlint reports a whole loop, say, instead of each call in the loop.
    """
    counts = _read(path)
    covered: dict[_Key, set[Place]] = defaultdict(set)

    def is_covered(code: str, place: Place) -> bool:
        key = _key(code, place, path)
        if len(covered[key]) < counts[key]:
            covered[key].add(place)
        return place in covered[key]

    unmatched = [each for each in diagnostics if not is_covered(each.code, each.place)]
    new = []
    for diagnostic in unmatched:
        # `is_covered` uses up an entry, so call it for every note.
        places = [note.place for note in diagnostic.notes if note.place]
        if not sum(is_covered(diagnostic.code, place) for place in places):
            new.append(diagnostic)
    return new


def write_baseline(report: Report, path: str) -> None:
    """Write the report's findings to `path`, keeping the old entries of unchecked files."""
    found = Counter(_key(each.code, each.place, path) for each in report.diagnostics)
    _write(path, _other_entries(path, report.files) + found)


def _other_entries(path: str, checked: Iterable[str]) -> Counter[_Key]:
    """What the baseline holds about files that exist and were not checked."""
    if path.lower().endswith(_SOURCE_SUFFIXES) or os.path.isdir(path):
        raise UsageError(
            f"{path} is not an mxlint baseline, but a path to check; "
            "put the paths before `--write-baseline`"
        )
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        return Counter()
    names = {_relative(file, path) for file in checked}
    kept: Counter[_Key] = Counter()
    for (file, code, source), count in _read(path).items():
        if file not in names and os.path.exists(os.path.join(os.path.dirname(path), file)):
            kept[file, code, source] = count
    return kept


def _write(path: str, counts: Counter[_Key]) -> None:
    from mxlint.fixes.write import replace_file

    findings = [
        {"path": file, "code": code, "source": source, "count": count}
        for (file, code, source), count in sorted(counts.items())
    ]
    text = json.dumps({"version": _VERSION, "findings": findings}, indent=2) + "\n"
    try:
        replace_file(path, text.encode())
    except OSError as error:
        raise UsageError(f"cannot write the baseline {path}: {error.strerror}") from None


def _relative(file: str, baseline: str) -> str:
    return os.path.relpath(file, os.path.dirname(baseline)).replace(os.sep, "/")


def _key(code: str, place: Place, baseline: str) -> _Key:
    """The key ignores the line's whitespace, its comment and its kind of quotes."""
    source = place.source.partition("#")[0].replace("'", '"')
    return _relative(place.path, baseline), code, "".join(source.split())[:200]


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
            key = str(entry["path"]), str(entry["code"]), str(entry["source"])
            count = entry["count"]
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
