"""Under the Python view shared memory is real, so the driver is told what to remove afterwards."""

import os
from typing import Any

from ..patching import Function, ImportWatcher, wrap
from .landlock import SHARED_MEMORY
from .notices import SCRATCH_VARIABLE, SEGMENTS, SEMAPHORES, append_line


def record_shared_memory(imports: ImportWatcher) -> None:
    imports.after("_posixshmem", _attach_through_view)
    imports.after(
        "multiprocessing.shared_memory",
        lambda module: wrap(module.SharedMemory, "__init__", _segment),
    )
    imports.after(
        "multiprocessing.synchronize", lambda module: wrap(module.SemLock, "__init__", _semaphore)
    )


def _attach_through_view(module: Any) -> None:
    """Open the segments of other programs through the view, like any of the user's files."""

    def open_segment(original: Function, name: str, flags: int, *args: Any, **kwargs: Any) -> Any:
        if flags & os.O_CREAT or _is_own(name):
            return original(name, flags, *args, **kwargs)
        return os.open(SHARED_MEMORY + name, flags)

    def remove_segment(original: Function, name: str) -> Any:
        return original(name) if _is_own(name) else os.unlink(SHARED_MEMORY + name)

    if os.path.isdir(SHARED_MEMORY):
        wrap(module, "shm_open", open_segment)
        wrap(module, "shm_unlink", remove_segment)


def _is_own(name: str) -> bool:
    try:
        with open(os.path.join(os.environ[SCRATCH_VARIABLE], SEGMENTS)) as file:
            return "/" + name.lstrip("/") in file.read().splitlines()
    except FileNotFoundError:
        return False


def _segment(
    original: Function, memory: Any, name: Any = None, create: bool = False, *args: Any, **kw: Any
) -> None:
    original(memory, name, create, *args, **kw)
    if create:
        append_line(SEGMENTS, "/" + memory.name.lstrip("/"))


def _semaphore(original: Function, lock: Any, *args: Any, **kwargs: Any) -> None:
    original(lock, *args, **kwargs)
    if lock._semlock.name:  # under fork it has none
        append_line(SEMAPHORES, lock._semlock.name)
