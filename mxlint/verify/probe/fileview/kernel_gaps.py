"""Where the kernel overlay differs from a real disk, Python's file functions make up for it."""

import errno
import io
import os
import shutil
import tempfile
from typing import Any

from ..patching import replace_everywhere
from .copies import LARGEST_COPY, refuse_if_huge
from .view import MIRROR, failure, real


class KernelGaps:
    def __init__(self, scratch: str) -> None:
        self._scratch = scratch

    def protect(self) -> None:
        replace_everywhere({os.rename: self._rename, os.replace: self._rename, io.open: self._open})

    def bytes_to_copy(self, path: str) -> int:
        """The size of the copy that writing to `path` would cause; 0 if it has been copied."""
        path = os.path.realpath(path)
        is_copied = os.path.lexists(f"{self._scratch}/{MIRROR}{path}")
        is_own = is_copied or path.startswith(self._scratch + "/")
        return os.path.getsize(path) if os.path.isfile(path) and not is_own else 0

    def _open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if ("a" in mode or {"r", "+"} <= set(mode)) and not isinstance(file, int):
            refuse_if_huge(os.fsdecode(file), self.bytes_to_copy(os.fsdecode(file)))
        return real.open_file(file, mode, *args, **kwargs)

    def _rename(self, src: Any, dst: Any, **options: Any) -> None:
        """Rename. An overlay cannot rename a real folder, so that is copied, unless it is huge."""
        source = os.fsdecode(src)
        if not os.path.islink(source) and self.bytes_to_copy(source) > LARGEST_COPY:
            raise failure(errno.EXDEV, source)  # the driver then turns to the Python view
        try:
            real.rename(src, dst, **options)
        except OSError as error:
            if error.errno != errno.EXDEV or any(options.values()) or _size(source) > LARGEST_COPY:
                raise
            _move_by_copying(source.rstrip("/"), os.fsdecode(dst).rstrip("/"))


def _move_by_copying(source: str, target: str) -> None:
    is_folder = os.path.isdir(source) and not os.path.islink(source)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(target) or ".") as beside:
        draft = os.path.join(beside, "draft")
        if is_folder:
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        real.rename(draft, target)
    if is_folder:
        shutil.rmtree(source)
    else:
        os.unlink(source)


def _size(folder: str) -> int:
    return sum(
        os.lstat(os.path.join(parent, name)).st_size
        for parent, _, names in os.walk(folder)
        for name in names
    )
