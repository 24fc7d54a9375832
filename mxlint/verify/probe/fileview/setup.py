"""Puts a process under the kernel overlay where there is one, and else under the Python view.

Either way the program runs in its real folder and reads real files. Whatever it changes lands in a
scratch folder, and it sees those changes as if they were real.
"""

import multiprocessing
import os
import sys
import tempfile
from typing import Any, List, Optional

from .. import compat, network
from ..patching import Function, ImportWatcher, wrap
from . import kernel, landlock, notices
from .changes import backdate
from .copies import LargeFiles
from .kernel_gaps import KernelGaps
from .native import NativeLibraries
from .processes import Children
from .shared_memory import record_shared_memory
from .sockets import UnixSockets
from .startup import keep_workers_in_view, share_view_with_children
from .stdlib import protect_stdlib
from .view import View

# A socket's path holds 104 bytes on macOS, and multiprocessing adds a name of up to 20.
_LONGEST_SOCKET_FOLDER = 80
_UNGUARDED = (
    "cannot be kept from changing your files here. The kernel overlay is off ({}), and there is "
    "no Landlock, which needs Linux 5.13. Native code, such as SQLite or dbm, could write to your "
    "real files. To take that risk, as in a copy of your project, pass --allow-unguarded."
)


def install(
    scratch_dir: str,
    replacements: kernel.Replacements,
    program_folder: str = ".",
    overlay_objection: Optional[str] = None,
    allows_unguarded: bool = False,
) -> List[int]:
    """Send all later writes to `scratch_dir`, and show each replaced file with its new bytes.

    Call it before any thread starts, and so before MXNet is imported: namespaces and Landlock
    cover only this thread and those that it starts. `scratch_dir` itself stays plainly writable.
    `overlay_objection` is a reason not to try the kernel overlay. Returns a handle for each
    overlay, and none under the Python view. Raises Unguarded.
    """
    scratch = os.environ[notices.SCRATCH_VARIABLE] = os.path.realpath(scratch_dir)
    temporary = os.path.join(scratch, "tmp")
    os.makedirs(temporary, exist_ok=True)
    try:
        if overlay_objection:
            raise kernel.Unavailable(overlay_objection)
        overlays = kernel.enter(scratch, replacements, [".", program_folder, tempfile.gettempdir()])
    except kernel.Unavailable as why:
        overlays = []
        kind = notices.PYTHON_WITH_LANDLOCK if landlock.can_guard_files() else notices.PYTHON_ALONE
        if kind == notices.PYTHON_ALONE and not allows_unguarded:
            raise notices.Unguarded(_UNGUARDED.format(why)) from None
        _replace_in_view(View(scratch), replacements)
        if kind == notices.PYTHON_WITH_LANDLOCK:
            landlock.restrict_writes([scratch])
        notices.append_line(notices.KIND, f"{kind}\n{why}")
    else:
        kind = notices.KERNEL
        notices.append_line(notices.KIND, kind)
    tempfile.tempdir = None  # the program may yet set TMPDIR
    share_view_with_children(scratch, kind)
    os.putenv("TMPDIR", temporary)  # for native code and other programs only
    _place_sockets(temporary)
    _enter(scratch, kind)
    return overlays


def join(scratch: str, kind: str) -> None:
    """Enter the parent's view, in a Python that the measured program started."""
    _enter(scratch, kind).before["mxnet"] = compat.prepare
    network.watch(scratch)


def _enter(scratch: str, kind: str) -> ImportWatcher:
    sys.dont_write_bytecode = True
    imports = ImportWatcher()
    if kind == notices.KERNEL:
        gaps = KernelGaps(scratch)
        gaps.protect()
        LargeFiles(gaps.bytes_to_copy).watch(imports)
    else:
        view = View(scratch)
        protect_stdlib(view)
        Children(view, kind == notices.PYTHON_WITH_LANDLOCK).protect()
        NativeLibraries(view).watch(imports)
        LargeFiles(view.bytes_to_copy).watch(imports)
        UnixSockets(view).protect()
        record_shared_memory(imports)
    keep_workers_in_view(scratch)
    _place_temporary_files(os.path.join(scratch, "tmp"))
    return imports


def _replace_in_view(view: View, replacements: kernel.Replacements) -> None:
    for path, replacement in replacements.items():
        if replacement is None:
            view.remove(view.find(path, follow=False))
            continue
        _make_folders(view, os.path.dirname(path))
        place = view.to_write(view.find(path), keep_content=False)
        os.close(os.open(place, os.O_CREAT, 0o644))
        os.chmod(place, os.stat(place).st_mode | 0o200)
        with open(replacement, "rb") as source, open(place, "wb") as copy:
            copy.write(source.read())
        backdate(place)


def _make_folders(view: View, path: str) -> None:
    if path != "/":
        _make_folders(view, os.path.dirname(path))
        if not view.find(path).mode:
            os.mkdir(view.to_create(view.find(path)))


def _place_temporary_files(folder: str) -> None:
    """Make `tempfile` create its files in the scratch folder, where native code can see them too.

    `gettempdir()` stays as it is: programs keep data there from one run to the next.
    """

    def choose(original: Function, prefix: Any, suffix: Any, chosen: Any) -> Any:
        if chosen is None:
            chosen = os.fsencode(folder) if isinstance(prefix or suffix, bytes) else folder
        return original(prefix, suffix, chosen)

    wrap(tempfile, "_sanitize_params", choose)


def _place_sockets(folder: str) -> None:
    """Put the sockets of `multiprocessing` in this folder, by a path that is short enough."""
    if len(os.fsencode(folder)) > _LONGEST_SOCKET_FOLDER and os.path.isdir("/proc/self/fd"):
        folder = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"
    vars(multiprocessing.current_process())["_config"]["tempdir"] = folder
