"""What the analysis needs from the outside: other files, and the MXNet that the code runs on."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from mxlint.source.tree import Module


class Project(Protocol):
    """The files that a program may import. Paths are absolute."""

    def resolve(self, importer: str, name: str, level: int) -> str | None:
        """The file that a dotted import means, or the folder of a namespace package.

        `level` counts leading dots; `name` is empty in `from . import x`.
        """

    def submodule(self, package: str, name: str) -> str | None:
        """Like `resolve`, for a member of the package (an `__init__.py` or a folder)."""

    def load(self, path: str) -> Module | None:
        """The file's tree; None for a folder or a file that cannot be read."""


class Target(NamedTuple):
    """What the flags, settings or requirements say; None leaves it to the code's own style."""

    version: tuple[int, int] | None = None
    device: str | None = None
    """Either "cpu" or "gpu"."""
