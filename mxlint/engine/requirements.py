"""The MXNet version that a project's requirements ask for."""

from __future__ import annotations

import os
import re

from mxlint.engine.textfiles import read_if_present

_FILE = re.compile(
    r".*requirements.*\.(txt|in)|environment.*\.ya?ml|pyproject\.toml|setup\.(py|cfg)|Pipfile"
)
# As pip, conda (`mxnet=1.5`), Poetry and Pipenv (`mxnet = "^1.5"`) write it.
_REQUIREMENT = r"""(?imx)
        (?:^|["'])[ \t]*(?:-[ \t]*)?(?:[\w-]+::)?(?:py-)?mxnet
        (?:[-_](?:cu\d+\w*|mkl|native|gpu|cpu))*(?:\[[\w, ]*\])?["']?[ \t]*\(?
        (?:=[ \t]*(?:\{[ \t]*version[ \t]*=[ \t]*)?["'](?P<quoted>[^"'\n]*)
          |(?P<bare>[<>=~!][^"';\n]*))"""
_CLAUSE = r"(?:^|(?<=[ ,]))([<>=~!^]*)[ \t]*v?(\d+)(?:\.(\d+))?(?:\.(\d+))?"
_LAST_MINOR = {0: 12, 1: 9}

Version = tuple[int, int]


def required_version(folder: str) -> Version | None:
    """The oldest version that the folder's requirement files pin or cap MXNet at.

    A lower bound of 1.x alone says nothing: pip installs the newest release for it.
    """
    try:
        names = sorted(name for name in os.listdir(folder) if _FILE.fullmatch(name))
    except OSError:
        return None
    versions = []
    for name in names:
        text = read_if_present(os.path.join(folder, name))
        if "mxnet" in text.lower():
            for match in re.finditer(_REQUIREMENT, re.sub(r"#.*", "", text)):
                if version := _installed_for(match["quoted"] or match["bare"] or ""):
                    versions.append(version)
    return min(versions, default=None)


def _installed_for(specifier: str) -> Version | None:
    """The newest release that the specifier allows."""
    caps = []
    for operator, major_text, minor_text, patch in re.findall(_CLAUSE, specifier):
        major, minor = int(major_text), int(minor_text or 0)
        newest = (major, _LAST_MINOR.get(major, minor))
        if operator == "<" and not int(patch or 0):
            caps.append((major, minor - 1) if minor else (major - 1, _LAST_MINOR.get(major - 1, 0)))
        elif operator == "^" or (operator == "~=" and not patch):
            caps.append(newest)
        elif operator in (">", ">="):
            caps.extend([newest] if major >= 2 else [])
        elif operator != "!=":
            caps.append((major, minor) if minor_text else newest)
    return min(caps, default=None)
