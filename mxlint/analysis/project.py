"""What the analysis needs from the outside: other files, and the MXNet that the code runs on."""

from __future__ import annotations

import os
import re
from typing import NamedTuple, Protocol

from mxlint.source import tree
from mxlint.source.tree import Module

_TEST_FILE = re.compile(r"test_.*|.*_test\.py|tests?\.py|conftest\.py")
_TEST_FOLDERS = frozenset({"tests", "test", "unittest", "unittests"})


class Project(Protocol):
    """The files that a program may import. Paths are absolute."""

    def resolve(self, importer: str, name: str, level: int) -> str | None:
        """The file that a dotted import means, or the folder of a namespace package.

        `level` counts leading dots; `name` is empty in `from . import x`.
        """

    def submodule(self, package: str, name: str) -> str | None:
        """The file or folder of `name` in a package, given by its `__init__.py` or its folder."""

    def load(self, path: str) -> Module | None:
        """The file's tree; None for a folder or a file that cannot be read."""


class Target(NamedTuple):
    """The MXNet version and device that the user has configured. None means: infer it."""

    version: tuple[int, int] | None = None
    device: str | None = None  # "cpu" or "gpu"


def is_test_module(module: Module) -> bool:
    """Tests are not analysed: they run on toy inputs, and often do the slow thing on purpose."""
    packages: set[str] = set()
    has_test_function = False
    for statement in module.body:
        match statement:
            case tree.Import(names=names):
                packages.update(alias.name.partition(".")[0] for alias in names)
            case tree.ImportFrom(source=source, level=0):
                packages.add(source.partition(".")[0])
            case tree.FunctionDef(name=name, params=[]) if name.startswith("test_"):
                has_test_function = True
            case tree.ClassDef(bases=bases) if "unittest" in packages:
                if any(base.value.text.endswith("TestCase") for base in bases):
                    return True
    folder, file = os.path.split(module.path)
    if not _TEST_FILE.fullmatch(file):
        return "pytest" in packages
    # A `test_net.py` with none of these signs usually evaluates a model.
    return (
        has_test_function
        or not packages.isdisjoint(("pytest", "unittest", "nose"))
        or not _TEST_FOLDERS.isdisjoint(folder.split(os.sep)[-3:])
    )
