"""What the folders hold, and which project a folder belongs to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

_SOURCE_SUFFIXES = (".py", ".ipynb")
_PROJECT_MARKS = frozenset({"pyproject.toml", "setup.py", ".git"})
ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})
_NOTABLE = _PROJECT_MARKS | ENVIRONMENT_MARKS | {".gitignore"}
LOOSE_LEVELS = 2  # How many folders up or down to look around a file that is in no project.


class Listing(NamedTuple):
    """Names in one folder. Data files are left out, since there may be millions."""

    sources: frozenset[str]
    folders: frozenset[str]
    links: frozenset[str]
    notable: frozenset[str]  # The names from `_NOTABLE`, such as ".git".
    problem: str | None = None  # Why the folder could not be listed.


@lru_cache(4096)
def ancestors(path: str) -> tuple[str, ...]:
    """The path itself, then each folder above it."""
    chain = [path]
    while (parent := os.path.dirname(chain[-1])) != chain[-1]:
        chain.append(parent)
    return tuple(chain)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(os.path.join(folder, ""))


class Layout:
    """The file system as it was when first asked. Paths are absolute."""

    def __init__(self) -> None:
        self._listings: dict[str, Listing] = {}
        self._roots: dict[str, str | None] = {}
        home = os.path.expanduser("~")
        temporary = [os.environ.get(name) for name in ("TMPDIR", "TEMP")]
        self._shared = {
            *ancestors(os.path.abspath(home)),
            *ancestors(os.path.realpath(home)),
            *(os.path.abspath(folder) for folder in ("/tmp", *temporary) if folder),
        }

    def listing(self, folder: str) -> Listing:
        if folder not in self._listings:
            self._listings[folder] = _list(folder)
        return self._listings[folder]

    def holds_folder(self, path: str) -> bool:
        """Like `os.path.isdir`, but from a listing, so that `paths_read` covers the answer."""
        parent, name = os.path.split(path)
        return not name or name in self.listing(parent).folders

    def paths_read(self) -> Iterator[str]:
        """Each listed folder (if missing, its nearest parent), its links and its `.gitignore`."""
        for folder, listing in self._listings.items():
            yield next(filter(os.path.exists, ancestors(folder)), folder)
            for name in listing.links | (listing.notable & {".gitignore"}):
                yield os.path.join(folder, name)

    def is_package(self, folder: str) -> bool:
        return "__init__.py" in self.listing(folder).sources

    def is_shared(self, folder: str) -> bool:
        """Whether this is a home or temporary folder, or above one. These are never projects."""
        return folder in self._shared or len(ancestors(folder)) == 1

    def project_root(self, folder: str) -> str | None:
        """The nearest folder with a `pyproject.toml`, `setup.py` or `.git`."""
        if folder not in self._roots:
            self._roots[folder] = None
            for above in ancestors(folder):
                if self.is_shared(above):
                    break
                if self._is_root(above):
                    self._roots[folder] = above
                    break
        return self._roots[folder]

    def _is_root(self, folder: str) -> bool:
        markers = self.listing(folder).notable & _PROJECT_MARKS
        # A subpackage's setup.py builds an extension, or is just a module of that name.
        is_inner = markers == {"setup.py"} and self.is_package(folder)
        return bool(markers) and not (is_inner and self.is_package(os.path.dirname(folder)))

    def top_package(self, folder: str) -> str | None:
        top = None
        for above in ancestors(folder):
            if self.is_shared(above) or not self.is_package(above):
                break
            top = above
        return top

    def surroundings(self, folder: str) -> list[str]:
        """The folder and its parents, up to the project's root or else a few levels up."""
        chain = ancestors(folder)
        if root := self.project_root(folder):
            return list(chain[: chain.index(root) + 1])
        last = chain.index(self.top_package(folder) or folder) + LOOSE_LEVELS
        return [folder, *takewhile(lambda above: not self.is_shared(above), chain[1 : last + 1])]


def _list(folder: str) -> Listing:
    sources, folders, links, notable = set(), set(), set(), set()
    problem = None
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                name = entry.name
                if name in _NOTABLE:
                    notable.add(name)
                if _is_folder(entry):
                    folders.add(name)
                elif name.lower().endswith(_SOURCE_SUFFIXES):
                    sources.add(name)
                else:
                    continue
                if entry.is_symlink():
                    links.add(name)
    except OSError as error:
        problem = error.strerror
    return Listing(
        frozenset(sources), frozenset(folders), frozenset(links), frozenset(notable), problem
    )


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads to itself.
        return False
