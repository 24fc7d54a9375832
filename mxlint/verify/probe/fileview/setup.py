"""Keeps the measured program's writes away from the user's files; docs/isolation.md has the limits.

The program runs in its real folder and reads real files. Whatever it changes lands in a scratch
folder, and it sees those changes as if they were real.
"""

import multiprocessing
import os
import tempfile
from typing import Any, List, Mapping

from .. import compat
from ..patching import Function, ImportWatcher, wrap
from . import landlock
from .native import NativeLibraries
from .processes import Children, share_view_with_children
from .stdlib import protect_stdlib
from .view import View, real

# A socket's path holds 104 bytes on macOS, and multiprocessing adds a name of up to 20.
_LONGEST_SOCKET_FOLDER = 80

_installed: List[NativeLibraries] = []


def install(scratch_dir: str, replacements: Mapping[str, str]) -> None:
    """Send all later writes to `scratch_dir`, and show each replaced file with its new bytes.

    Call it before any thread starts, and so before MXNet is imported: the kernel's backstop
    covers only this thread and those that it starts. `scratch_dir` itself stays plainly writable.
    """
    scratch = os.path.realpath(scratch_dir)
    temporary = os.path.join(scratch, "tmp")
    os.makedirs(temporary, exist_ok=True)
    view = View(scratch)
    for path, replacement in replacements.items():
        place = view.to_write(view.find(path), keep_content=False)
        real.close(real.open(place, os.O_CREAT, 0o644))
        real.chmod(place, real.stat(place).st_mode | 0o200)
        with open(replacement, "rb") as source, open(place, "wb") as copy:
            copy.write(source.read())
    read_only = landlock.restrict_writes(scratch)
    share_view_with_children(scratch, read_only)
    os.putenv("TMPDIR", temporary)  # for native code and other programs only
    _place_sockets(temporary)
    _enter(view, read_only)


def join(scratch: str, read_only: bool) -> None:
    """Enter the parent's view, in a Python that the measured program started."""
    _enter(View(scratch), read_only).before["mxnet"] = compat.prepare


def protect_mxnet(mx: Any) -> None:
    """Send MXNet's native savers and loaders through the view. Calling it again does nothing."""
    for libraries in _installed:
        libraries.protect_mxnet(mx)


def _enter(view: View, read_only: bool) -> ImportWatcher:
    protect_stdlib(view)
    _place_temporary_files(os.path.join(view.scratch, "tmp"))
    Children(view, read_only).protect()
    imports, libraries = ImportWatcher(), NativeLibraries(view)
    libraries.watch(imports)
    _installed.append(libraries)
    return imports


def _place_temporary_files(folder: str) -> None:
    """New temporary files get true paths, which any library or command can use.

    `gettempdir()` stays as it is: programs keep data there from one run to the next.
    """

    def choose(original: Function, prefix: Any, suffix: Any, chosen: Any) -> Any:
        if chosen is None:
            chosen = os.fsencode(folder) if isinstance(prefix or suffix, bytes) else folder
        return original(prefix, suffix, chosen)

    wrap(tempfile, "_sanitize_params", choose)


def _place_sockets(folder: str) -> None:
    if len(os.fsencode(folder)) > _LONGEST_SOCKET_FOLDER and os.path.isdir("/proc/self/fd"):
        folder = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"
    vars(multiprocessing.current_process())["_config"]["tempdir"] = folder
