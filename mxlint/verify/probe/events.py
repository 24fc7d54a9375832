"""Turns MXNet's calls into a few events (update, batch, forward), and events into steps."""

import functools
import os
import sys
from threading import get_ident
from typing import Any

from .patching import Function, wrap

_PREFETCHED_BY_NATIVE_ITERATORS = 8


class Observer:
    """What the hooks and the instrumented code call. Only the program's main thread is seen."""

    wants_forwards = True

    def __init__(self) -> None:
        self._pid, self._thread = os.getpid(), get_ident()

    def is_main(self) -> bool:
        return get_ident() == self._thread and os.getpid() == self._pid

    def attach(self, mx: Any, hooks: "Hooks", devices: Any) -> None:
        """MXNet has been imported."""

    def on_work(self) -> None:
        """A batch is about to be fetched, or a net to be run."""

    def on_tick(self, clock: str) -> None:
        """One more step has ended by this clock's count."""

    def on_loop(self, name: str) -> None:
        """A loop of the user's begins a pass."""

    def on_statement(self, index: int) -> Any:
        """A watched statement runs inside the context manager that this returns."""

    def on_output(self, net: Any, inputs: Any, outputs: Any) -> None:
        """A top-level block or an executor has run."""

    def on_batch(self, loader: Any, batch: Any) -> None:
        """A loader has handed a batch to the program."""

    def before_update(self, module: Any) -> None:
        """Parameters are about to change: those of `module`, or else Gluon's."""

    def finish(self) -> None:
        """The program has ended by itself."""


class _Repeats:
    """A step has passed when a call site comes round again."""

    def __init__(self) -> None:
        self.seen: set[object] = set()

    def comes_round(self, site: object) -> bool:
        again = site in self.seen
        if again:
            self.seen.clear()
        self.seen.add(site)
        return again


class Hooks:
    """Drives three clocks: `update`; `step`, which adds batches with no update; and `forward`."""

    def __init__(self, mx: Any, observer: Observer) -> None:
        self._mx, self._observer = mx, observer
        self._batches, self._forwards = _Repeats(), _Repeats()
        self._has_optimizer = False
        self._block_calls: list[tuple[Any, Function]] = []
        self.in_net = self.in_loader = self.in_update = False
        self.prefetch = 0
        """The most batches that any loader prepares ahead."""
        self.deliver_batch: Function = lambda next_batch: next_batch()
        self._hook_updates()
        self._hook_forwards()
        self._hook_loaders()

    def release_blocks(self) -> None:
        """Stop watching block calls, which costs a little at every layer."""
        for owner, original in self._block_calls:
            owner.__call__ = original

    def _hook_updates(self) -> None:
        mx = self._mx
        wrap(mx.gluon.Trainer, "__init__", self._optimizer_made)
        for name in ("step", "update"):
            wrap(mx.gluon.Trainer, name, functools.partial(self._update, False))
        if hasattr(mx, "mod"):
            wrap(mx.mod.Module, "init_optimizer", self._optimizer_made)
            wrap(mx.mod.Module, "update", functools.partial(self._update, True))
        for owner in (mx.autograd, mx.nd.NDArray, mx.executor.Executor):
            wrap(owner, "backward", self._backward)

    def _optimizer_made(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        self._has_optimizer = True
        return original(*args, **kwargs)

    def _backward(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        if self._has_optimizer:
            return original(*args, **kwargs)
        return self._update(False, original, *args, **kwargs)  # updates are written by hand

    def _update(self, is_module: bool, original: Function, *args: Any, **kwargs: Any) -> Any:
        if self.in_update or not self._observer.is_main():
            return original(*args, **kwargs)
        self.in_update = True
        try:
            self._observer.on_work()
            self._observer.before_update(args[0] if is_module else None)
            result = original(*args, **kwargs)
        finally:
            self.in_update = False
        self._batches.seen.clear()
        self._observer.on_tick("update")
        self._observer.on_tick("step")
        return result

    def _hook_forwards(self) -> None:
        for owner in definers(self._mx.gluon.Block, "__call__"):
            self._block_calls.append((owner, owner.__call__))
            owner.__call__ = self._forward_hook(owner.__call__)
        executor = self._mx.executor.Executor
        executor.forward = self._forward_hook(executor.forward)

    def _forward_hook(self, original: Function) -> Function:
        observer, symbol = self._observer, self._mx.sym.Symbol

        @functools.wraps(original)
        def call(net: Any, *args: Any, **kwargs: Any) -> Any:
            if self.in_net or self.in_loader or not observer.is_main():
                return original(net, *args, **kwargs)
            if args and isinstance(args[0], symbol):
                return original(net, *args, **kwargs)
            observer.on_work()
            if observer.wants_forwards and self._forwards.comes_round(_caller(2)):
                observer.on_tick("forward")
            self.in_net = True
            try:
                outputs = original(net, *args, **kwargs)
                observer.on_output(net, args, outputs)
            finally:
                self.in_net = False
            return outputs

        return call

    def _hook_loaders(self) -> None:
        _wrap_family(self._mx.gluon.data.DataLoader, ("__iter__",), self._iterate)
        _wrap_family(self._mx.io.DataIter, ("next", "__next__"), self._next)

    def _iterate(self, original: Function, loader: Any) -> Any:
        if self.in_loader or not self._observer.is_main():
            return original(loader)
        workers = getattr(loader, "_num_workers", 0)
        if workers:
            self.prefetch = max(self.prefetch, getattr(loader, "_prefetch", 0) or 2 * workers)
        self.in_loader = True
        try:
            return _Batches(self, loader, original(loader))
        finally:
            self.in_loader = False

    def _next(self, original: Function, iterator: Any) -> Any:
        if isinstance(iterator, (self._mx.io.MXDataIter, self._mx.io.PrefetchingIter)):
            self.prefetch = max(self.prefetch, _PREFETCHED_BY_NATIVE_ITERATORS)
        return self.fetch(iterator, functools.partial(original, iterator), _caller(3))

    def fetch(self, loader: Any, next_batch: Function, site: object) -> Any:
        if self.in_loader or not self._observer.is_main():
            return next_batch()
        self._observer.on_work()
        self.in_loader = True
        try:
            batch = self.deliver_batch(next_batch)
        finally:
            self.in_loader = False
        if self._batches.comes_round(site):
            self._observer.on_tick("step")
        self._observer.on_batch(loader, batch)
        return batch


class _Batches:
    def __init__(self, hooks: Hooks, loader: Any, batches: Any) -> None:
        self._hooks, self._loader, self._batches = hooks, loader, batches

    def __iter__(self) -> "_Batches":
        return self

    def __next__(self) -> Any:
        return self._hooks.fetch(self._loader, self._batches.__next__, _caller(2))

    next = __next__

    def __len__(self) -> int:
        return len(self._batches)


def _caller(depth: int) -> object:
    frame = sys._getframe(depth)
    return id(frame.f_code), frame.f_lasti


def definers(base: Any, name: str) -> "list[Any]":
    """The classes with a method of their own. MXNet 2 copies inherited ones into its layers."""
    below = [owner for subclass in base.__subclasses__() for owner in definers(subclass, name)]
    return list(dict.fromkeys([base, *below] if name in vars(base) else below))


def _wrap_family(base: Any, names: "tuple[str, ...]", wrapper: Function) -> None:
    """Wrap these methods in `base` and in each subclass, present or future, that defines them."""

    def wrap_class(owner: Any, **kwargs: Any) -> None:
        for name in names:
            for definer in definers(owner, name):
                wrap(definer, name, wrapper)

    wrap_class(base)
    on_subclass: Function = wrap_class
    base.__init_subclass__ = classmethod(on_subclass)
