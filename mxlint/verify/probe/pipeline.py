"""When a whole program is moved to a device, its data pipeline stays on the CPU.

Image operators run only there, and a forked worker cannot use CUDA. Batches move as they leave.
"""

import multiprocessing.pool
import threading
from typing import Any

from .patching import Function, wrap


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
        """In this thread. A worker that is forked meanwhile stays so."""
        return self._thread.depth > 0

    def install(self) -> None:
        mx, data = self._mx, self._mx.gluon.data
        self._context(self._target).__enter__()  # the default from now on
        for base in (data.Dataset, data.DataLoader, mx.io.DataIter):
            self._wrap_family(base)
        wrap(data.ArrayDataset, "__init__", self._with_arrays_on_host)
        wrap(multiprocessing.pool.Pool, "__init__", self._run_pool)
        wrap(threading.Thread, "start", self._start_thread)
        for module in (mx.image, mx.image.image):
            for name in ("imdecode", "imread"):
                wrap(module, name, self._run)

    def deliver(self, next_batch: Function) -> Any:
        """A program written for the CPU feeds its batches to the net without moving them."""
        return self._place(self._run(next_batch))

    def _run(self, original: Function, *args: Any, **kwargs: Any) -> Any:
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

    def _wrap_family(self, base: Any) -> None:
        """What prepares data outside of a fetch, in all subclasses, present or future."""

        def wrap_class(owner: Any) -> None:
            for name in {"__init__", "transform", "reset"}.intersection(vars(owner)):
                if type(vars(owner)[name]) is type(wrap_class):
                    wrap(owner, name, self._run)
            for subclass in owner.__subclasses__():
                wrap_class(subclass)

        inherited = base.__init_subclass__
        earlier = getattr(inherited, "__func__", lambda owner, **options: None)

        def on_subclass(owner: Any, **options: Any) -> None:
            earlier(owner, **options)
            wrap_class(owner)

        wrap_class(base)
        hook: Function = on_subclass
        base.__init_subclass__ = classmethod(hook)

    def _with_arrays_on_host(self, original: Function, dataset: Any, *columns: Any) -> None:
        array = self._mx.nd.NDArray
        original(
            dataset,
            *[
                each.copyto(self._host)
                if isinstance(each, array) and _context_of(each) == self._target
                else each
                for each in columns
            ],
        )

    def _start_thread(self, original: Function, thread: Any) -> None:
        """The default context belongs to a thread, so a new one inherits it here."""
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
            # Shared memory stays shared on a CPU: a hybridized net really does fail on it.
            is_movable = here.device_type == "cpu" or self._target.device_type == "gpu"
            if here != self._target and is_movable:
                return batch.copyto(self._target)
        return batch


def _context_of(array: Any) -> Any:
    return getattr(array, "ctx", None) or array.context
