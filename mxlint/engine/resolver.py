"""Which file an import means."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence

from mxlint.engine.layout import Layout, is_within

MXNET_PACKAGES = frozenset(
    {"mxnet", "gluoncv", "gluoncv2", "gluonnlp", "gluonbook", "gluonfr", "gluonar", "d2lzh"}
    | {"mxboard", "mxfusion"}
)
# A file of one of these names means the library, unless it lies right beside a script.
_LIBRARIES = sys.stdlib_module_names | {
    *("cv2", "decord", "horovod", "jax", "keras", "matplotlib", "numpy", "onnx", "pandas", "PIL"),
    *("scipy", "sklearn", "tensorflow", "torch", "torchvision", "tqdm", "tvm", "yaml"),
}


class Resolver:
    """The answers depend on the importer and the file system, never on what is being checked."""

    def __init__(self, layout: Layout, path_edits: Callable[[str], Sequence[str]]) -> None:
        self._layout = layout
        self._path_edits = path_edits
        self._answers: dict[tuple[str, str, int], str | None] = {}
        self._members: dict[tuple[str, str], str | None] = {}
        self._searches: dict[tuple[str, ...], tuple[list[str], list[str]]] = {}

    def resolve(self, importer: str, name: str, level: int) -> str | None:
        key = importer, name, level
        if key not in self._answers:
            find = self._relative(*key) if level else self._absolute(importer, name)
            self._answers[key] = find
        return self._answers[key]

    def submodule(self, package: str, name: str) -> str | None:
        key = package, name
        if key not in self._members:
            folder, last = os.path.split(package)
            is_module = last.endswith(".py") and last != "__init__.py"
            folder = folder if last == "__init__.py" else package
            self._members[key] = None if is_module else self._member(folder, name)
        return self._members[key]

    def _relative(self, importer: str, name: str, level: int) -> str | None:
        folder = importer
        for _ in range(level):
            folder = os.path.dirname(folder)
        return self._descend(folder, name.split(".")) if name else self._package(folder)

    def _absolute(self, importer: str, name: str) -> str | None:
        parts = name.split(".")
        if parts[0] == "mxnet":
            return None
        certain, likely = self._search_path(importer)
        is_library = parts[0] in _LIBRARIES
        namespace = None
        for folder in certain if is_library else likely:
            top = self.submodule(folder, parts[0])
            is_bare_folder = top and not top.endswith(".py")
            if not top or (is_bare_folder and is_library):
                continue
            found = self._descend(folder, parts)
            if not found or (found == importer and not found.endswith("__init__.py")):
                continue
            if found.endswith(".py"):
                return found
            if not (is_bare_folder and parts[0] in MXNET_PACKAGES):
                namespace = namespace or found
        return namespace

    def _search_path(self, importer: str) -> tuple[list[str], list[str]]:
        """The folders that surely are on the importer's `sys.path`, and all that may be."""
        folder, edits = os.path.dirname(importer), self._path_edits(importer)
        key = (folder, *edits)
        if key not in self._searches:
            layout = self._layout
            around = layout.surroundings(folder)
            top = layout.top_package(folder)
            added = [found for edit in edits if (found := self._added_folder(edit, around))]
            sources = os.path.join(layout.project_root(folder) or around[-1], "src")
            likely = [folder, *([os.path.dirname(top)] if top else []), *added, *around, sources]
            self._searches[key] = [] if top else [folder], list(dict.fromkeys(likely))
        return self._searches[key]

    def _added_folder(self, edit: str, around: list[str]) -> str | None:
        """A relative entry starts at the working directory, which may be any folder around."""
        for start in around:
            folder = os.path.normpath(os.path.join(start, edit))
            if os.path.isdir(folder) and (not os.path.isabs(edit) or is_within(folder, around[-1])):
                return folder
        return None

    def _descend(self, folder: str, parts: list[str]) -> str | None:
        found: str | None = folder
        for part in parts:
            found = found and self.submodule(found, part)
        return found

    def _member(self, folder: str, name: str) -> str | None:
        listing = self._layout.listing(folder)

        def located(entry: str) -> str:
            # Following links to their end keeps a loop of them from making endless new paths.
            path = os.path.join(folder, entry)
            return os.path.realpath(path) if entry in listing.links else path

        package = self._package(located(name)) if name in listing.folders else None
        if f"{name}.py" in listing.sources and not (package and package.endswith("__init__.py")):
            return located(f"{name}.py")
        return package

    def _package(self, folder: str) -> str:
        return os.path.join(folder, "__init__.py") if self._layout.is_package(folder) else folder
