"""Under the Python view shared memory is real, so the driver is told what to remove afterwards."""

from typing import Any

from ..patching import Function, ImportWatcher, wrap
from .notices import SEGMENTS, SEMAPHORES, append_line


def record_shared_memory(imports: ImportWatcher) -> None:
    imports.after(
        "multiprocessing.shared_memory",
        lambda module: wrap(module.SharedMemory, "__init__", _segment),
    )
    imports.after(
        "multiprocessing.synchronize", lambda module: wrap(module.SemLock, "__init__", _semaphore)
    )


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
