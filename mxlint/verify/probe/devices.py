"""Puts the program on the chosen device by rewriting the contexts that it creates."""

import os
import sys
from typing import Any

from .channel import Channel
from .events import Hooks
from .patching import Function, wrap

_CPU, _GPU = 1, 2
_NAMES = {_CPU: "cpu", _GPU: "gpu"}


class NoSuchDevice(BaseException):
    """Not an Exception, so that the program's own handlers let it through."""


class Devices:
    """`auto` and `cpu` only replace GPUs; `cpu:N` and `gpu[:N]` move the whole program."""

    def __init__(self, choice: str, channel: Channel) -> None:
        self._choice, self._channel = choice, channel
        kind, _, index = choice.partition(":")
        self._kind = _GPU if kind == "gpu" else _CPU
        self._index = int(index or 0)
        self._moves = kind == "gpu" or bool(index)
        self._pid = os.getpid()
        self._gpus = 0
        self._announced: set[tuple[int, int, bool]] = set()
        self._free_before: dict[int, int] = {}

    def install(self, mx: Any, hooks: Hooks) -> None:
        self._mx, self._hooks = mx, hooks
        self._own_files = os.path.dirname(mx.__file__) + os.sep
        context = type(mx.cpu())
        self._context_file = sys.modules[context.__module__].__file__
        if self._kind == _GPU and self._index >= self._count_gpus():
            raise NoSuchDevice(f"has no gpu({self._index}): its MXNet sees {self._gpus} GPUs")
        if self._moves:
            self._target = context(_NAMES[self._kind], self._index)
            self._announce(self._kind, self._index, False)
            hooks.place_batch = self._place
            self._target.__enter__()  # the default from now on
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(after_in_child=mx.cpu().__enter__)
        wrap(context, "__init__", self._create)

    def gpu_memory(self) -> "int | None":
        """What the GPUs in use have lost in free memory since the program first named them."""
        if not self._free_before:
            return None
        return sum(max(0, free - self._free(gpu)) for gpu, free in self._free_before.items())

    def _count_gpus(self) -> int:
        try:
            self._gpus = int(self._mx.context.num_gpus())
        except (AttributeError, self._mx.MXNetError):  # before 1.3, or no driver
            self._gpus = 0
        return self._gpus

    def _free(self, gpu: int) -> int:
        return int(self._mx.context.gpu_memory_info(gpu)[0])

    def _create(self, original: Function, context: Any, *args: Any, **kwargs: Any) -> None:
        original(context, *args, **kwargs)
        kind, index = context.device_typeid, context.device_id
        if os.getpid() != self._pid or (kind != _GPU and not (self._moves and kind == _CPU)):
            return
        is_copy = bool(args) and not isinstance(args[0], str)
        if is_copy or not self._made_by_program() or (kind == _CPU and self._hooks.in_loader):
            return
        is_fallback = False
        if self._moves:
            kind, index = self._kind, self._index + index
            index %= self._gpus if kind == _GPU else sys.maxsize
        elif self._choice == "cpu" or index >= (self._gpus or self._count_gpus()):
            kind, is_fallback = _CPU, self._choice == "auto"
        context.device_typeid, context.device_id = kind, index
        self._announce(kind, index, is_fallback)

    def _made_by_program(self) -> bool:
        frame: Any = sys._getframe(3)
        while frame.f_code.co_filename == self._context_file:
            frame = frame.f_back
        path = frame.f_code.co_filename
        is_alias = frame.f_code.co_name == "Context"  # MXNet 2's stand-in for the class
        return is_alias or not path.startswith(self._own_files)

    def _announce(self, kind: int, index: int, is_fallback: bool) -> None:
        if (kind, index, is_fallback) not in self._announced:
            self._announced.add((kind, index, is_fallback))
            if kind == _GPU and hasattr(self._mx.context, "gpu_memory_info"):
                self._free_before[index] = self._free(index)
            self._channel.send("device", name=f"{_NAMES[kind]}({index})", fallback=is_fallback)

    def _place(self, batch: Any) -> Any:
        """A program written for the CPU feeds its batches to the net without moving them."""
        if type(batch) in (list, tuple):
            return type(batch)(self._place(item) for item in batch)
        if isinstance(batch, self._mx.io.DataBatch):
            batch.data, batch.label = self._place(batch.data), self._place(batch.label)
        elif isinstance(batch, self._mx.nd.NDArray):
            here = getattr(batch, "ctx", None) or batch.context
            # Shared memory stays shared on a CPU: a hybridized net really does fail on it.
            if here != self._target and (here.device_typeid == _CPU or self._kind == _GPU):
                return batch.copyto(self._target)
        return batch
