"""The MXNet version that is installed, read from its metadata. MXNet is never imported."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator

from mxlint.engine.layout import ENVIRONMENT_MARKS, Layout
from mxlint.engine.requirements import DISTRIBUTION, Version
from mxlint.engine.textfiles import names_in

# The name of a distribution's metadata folder holds its name and version.
_METADATA = rf"(?i){DISTRIBUTION}-(\d+)\.(\d+).*\.(?:dist-info|egg-info|egg)"


def installed_version(folders: Iterable[str], layout: Layout) -> Version | None:
    """The version in virtual environments directly under `folders`, else in the active one."""
    subfolders = (
        os.path.join(folder, name) for folder in folders for name in layout.listing(folder).folders
    )
    local = {
        version for path in subfolders if _is_environment(path) for version in _versions_in(path)
    }
    if len(local) == 1:
        return local.pop()
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    versions = set(_versions_in(active))
    return versions.pop() if len(versions) == 1 else None


def _is_environment(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, mark)) for mark in ENVIRONMENT_MARKS)


def _versions_in(prefix: str) -> Iterator[Version]:
    library = os.path.join(prefix, "lib")
    pythons = [
        os.path.join(library, name) for name in names_in(library) if name.startswith("python")
    ]
    for folder in (os.path.join(prefix, "Lib"), *pythons):
        for name in names_in(os.path.join(folder, "site-packages")):
            if name[:5].lower() == "mxnet" and (match := re.fullmatch(_METADATA, name)):
                yield int(match[1]), int(match[2])
