"""When a whole program is moved to a device, its data pipeline stays on the CPU.

Image operators need the CPU, and a forked worker cannot use CUDA. Each finished batch is moved.
"""

import multiprocessing.pool
import threading
from types import FunctionType
from typing import Any

from .patching import Function, for_each_class, wrap


class _ThreadState(threading.local):
    depth = 0


class Pipeline:
    def __init__(self, mx: Any, target: Any) -> None:
        self._mx, self._target = mx, target
        self._context = type(target)
        self._host = self._context("cpu", 0)
        self._thread = _ThreadState()

    @property
    def is_running(self) -> bool:
        """Whether this thread is preparing data. It stays true in a worker that is forked then."""
        return self._thread.depth > 0

    def install(self) -> None:
        mx, data = self._mx, self._mx.gluon.data
        self._context(self._target).__enter__()  # the default from now on
        for base in (data.Dataset, data.DataLoader, mx.io.DataIter):
            for_each_class(base, self._wrap_class)
        wrap(data.ArrayDataset, "__init__", self._with_arrays_on_host)
        wrap(multiprocessing.pool.Pool, "__init__", self._run_pool)
        wrap(threading.Thread, "start", self._start_thread)
        for module in (mx.image, mx.image.image):
            for name in ("imdecode", "imread"):
                wrap(module, name, self._run)

    def deliver(self, next_batch: Function) -> Any:
        """Fetch a batch and move it to the device, which a program for the CPU would not do."""
        return self._place(self._run(next_batch))

    def _run(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        """Call `original` with the CPU as the default context."""
        self._thread.depth += 1
        try:
            with self._context(self._host):  # a copy, as a context remembers the one before it
                return original(*args, **kwargs)
        finally:
            self._thread.depth -= 1

    def _run_pool(self, original: Function, pool: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(pool, multiprocessing.pool.ThreadPool):
            original(pool, *args, **kwargs)
        else:
            self._run(original, pool, *args, **kwargs)

    def _wrap_class(self, owner: Any) -> None:
        """Keep on the CPU those methods of a data set or a loader that prepare data."""
        for name in ("__init__", "transform", "reset"):
            if isinstance(vars(owner).get(name), FunctionType):
                wrap(owner, name, self._run)

    def _with_arrays_on_host(self, original: Function, dataset: Any, *columns: Any) -> None:
        original(dataset, *map(self._on_host, columns))

    def _on_host(self, column: Any) -> Any:
        was_moved = isinstance(column, self._mx.nd.NDArray) and _context_of(column) == self._target
        return column.copyto(self._host) if was_moved else column

    def _start_thread(self, original: Function, thread: Any) -> None:
        """Give a new thread the default context of its parent. MXNet keeps one for each thread."""
        run, in_pipeline = thread.run, self.is_running

        def run_in_place() -> None:
            if in_pipeline:
                self._run(run)
            else:
                with self._context(self._target):
                    run()

        thread.run = run_in_place
        original(thread)

    def _place(self, batch: Any) -> Any:
        if type(batch) in (list, tuple):
            return type(batch)(self._place(item) for item in batch)
        if isinstance(batch, self._mx.io.DataBatch):
            batch.data, batch.label = self._place(batch.data), self._place(batch.label)
        elif isinstance(batch, self._mx.nd.NDArray):
            here = _context_of(batch)
            # On a CPU, a batch stays in shared memory. Moving it would hide a hybrid net's error.
            is_movable = here.device_type == "cpu" or self._target.device_type == "gpu"
            if here != self._target and is_movable:
                return batch.copyto(self._target)
        return batch


def _context_of(array: Any) -> Any:
    return getattr(array, "ctx", None) or array.context
