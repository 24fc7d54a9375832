"""The MXNet version that a project's requirements ask for."""

from __future__ import annotations

import os
import re

from mxlint.engine.textfiles import names_in, read_if_present

_FILE = r".*requirements.*\.(txt|in)|environment.*\.ya?ml|pyproject\.toml|setup\.(py|cfg)|Pipfile"
DISTRIBUTION = r"mxnet(?:[-_](?:cu\d+\w*?|mkl|native|gpu|cpu))*"
"""The names that MXNet is published under."""
# As pip, conda (`mxnet=1.5`), Poetry and Pipenv (`mxnet = "^1.5"`) write it.
_REQUIREMENT = rf"""(?imx)
        (?:^|["'])[ \t]*(?:-[ \t]*)?(?:[\w-]+::)?(?:py-)?{DISTRIBUTION}
        (?:\[[\w, ]*\])?["']?[ \t]*\(?
        (?:=[ \t]*(?:\{{[ \t]*version[ \t]*=[ \t]*)?["'](?P<quoted>[^"'\n]*)
          |(?P<bare>[<>=~!][^"';\n]*))"""
_COMMENT_OR_DOCSTRING = r"""#.*|(?m:^)[ \t]*(\"\"\"|''')[\s\S]*?\1"""
_CLAUSE = r"(?:^|(?<=[ ,]))([<>=~!^]*)[ \t]*v?(\d[\w.*]*)"
_RELEASES = (
    "0.11.0 0.12.0 0.12.1 1.0.0 1.1.0 1.2.0 1.2.1 1.3.0 1.3.1 1.4.0 1.4.1 1.5.0 1.5.1 1.6.0 1.7.0 "
    "1.8.0 1.9.0 1.9.1 2.0.0b1"
)

Version = tuple[int, int]


def required_version(folder: str) -> Version | None:
    """The oldest of the versions that the folder's requirement files pin MXNet to or cap it at."""
    names = [name for name in names_in(folder) if re.fullmatch(_FILE, name)]
    versions = []
    for name in names:
        text = read_if_present(os.path.join(folder, name))
        if "mxnet" in text.lower():
            prose = _COMMENT_OR_DOCSTRING if name == "setup.py" else "#.*"
            for match in re.finditer(_REQUIREMENT, re.sub(prose, "", text)):
                if version := _newest_allowed(match["quoted"] or match["bare"] or ""):
                    versions.append(version)
    return min(versions, default=None)


def _newest_allowed(written: str) -> Version | None:
    """The newest release that a requirement allows; None if it allows both 1.9 and 2.0."""
    from packaging.specifiers import SpecifierSet
    from packaging.version import parse

    clauses = re.findall(_CLAUSE, written)
    # A pin may name a post-release or a nightly build.
    named = [text for operator, text in clauses if operator in ("==", ">=") and "*" not in text]
    try:
        specifiers = SpecifierSet(",".join(_as_pep440(*clause) for clause in clauses))
        releases = map(parse, [*_RELEASES.split(), *named])
        allowed = {(each.major, each.minor) for each in specifiers.filter(releases, True)}
    except ValueError:
        return None
    return None if allowed >= {(1, 9), (2, 0)} else max(allowed, default=None)


def _as_pep440(operator: str, version: str) -> str:
    """Translate a clause of conda or Poetry: `^1.5` becomes `>=1.5,==1.*`."""
    numbers = version.rstrip(".*").split(".")
    if operator in ("^", "~"):
        series = ".".join(numbers[: 1 if operator == "^" else 2])
        return f">={'.'.join(numbers)},=={series}.*"
    if operator in ("", "="):
        return f"=={'.'.join(numbers[:2])}.*"
    return operator + version
