"""What the program computes: outputs, batches, parameters, values read, and printed text."""

import collections
import linecache
import logging
import sys
import time
import weakref
from typing import Any

from .events import Hooks, Observer
from .fingerprints import arrays_in, fingerprint, typical_size
from .instrument import is_user_file
from .patching import Function, wrap
from .randomness import role

MOST_PER_STREAM = 4000
MOST_ARRAYS = 1000
# An update is known only to the rounding of the weight that it is added to.
UPDATE_FLOOR = 1e-3


class Observations:
    """Named streams of observations. Each has a time, which the driver turns into a step."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.streams: dict[str, list[Any]] = collections.defaultdict(list)
        self.parameters: dict[str, Any] = {}
        self.printed: list[tuple[float, str]] = []
        self._unfinished_line = ""
        self._created: list[Any] = []
        self._attached: list[Any] = []
        self._tracked: list[tuple[str, Function]] = []
        self._before_first: dict[str, Any] = {}
        self._updates = 0
        sys.stdout = _Tee(sys.stdout, self._write)
        wrap(logging.Logger, "callHandlers", self._log)

    def attach(self, mx: Any, hooks: Hooks) -> None:
        self._mx, self._hooks = mx, hooks
        self._read = mx.nd.NDArray.asnumpy
        wrap(mx.nd.NDArray, "asnumpy", self._value_read)
        wrap(mx.nd.NDArray, "wait_to_read", self._value_awaited)
        wrap(mx.gluon.Parameter, "__init__", self._parameter_made)
        for array_class in (mx.nd.NDArray, *([mx.np.ndarray] if hasattr(mx, "np") else [])):
            wrap(array_class, "attach_grad", self._gradient_attached)

    def output(self, net: Any, inputs: Any, outputs: Any) -> None:
        mx = self._mx
        if isinstance(net, mx.executor.Executor):
            stream, label, inputs = "executor", "the executor", net.arg_arrays
        else:
            stream = "loss" if isinstance(net, mx.gluon.loss.Loss) else "net"
            label = type(net).__name__
        first = arrays_in(mx, inputs)[:1]
        shape = first[0].shape if first else ()
        axis = 1 if getattr(net, "_layout", None) == "TNC" and len(shape) == 3 else 0
        samples = shape[axis] if shape else 0
        self._note(stream, arrays_in(mx, outputs), label=label, input=shape, samples=samples)

    def batch(self, batch: Any) -> None:
        arrays = arrays_in(self._mx, batch)
        shapes = [array.shape for array in arrays]
        samples = shapes[0][0] if shapes and shapes[0] else 0
        self._note("batch", arrays, label="", input=shapes, samples=samples)

    def before_update(self, module: Any) -> None:
        done, self._updates = self._updates, self._updates + 1
        if done == 0:
            self._tracked = self._module_arrays(module) if module else self._gluon_arrays()
        if done & (done - 1) == 0:  # after 0, 1, 2, 4, 8, ... updates
            self._snapshot(str(done))

    def close(self, is_finished: bool) -> None:
        if is_finished:
            if self._unfinished_line:
                self._write("\n")
            if self._tracked:
                self._snapshot("end")

    def _note(self, stream: str, arrays: "list[Any]", **facts: Any) -> None:
        if len(self.streams[stream]) < MOST_PER_STREAM:
            with_rows = stream in ("net", "executor", "batch")
            marks = [fingerprint(self._values(array), with_rows=with_rows) for array in arrays]
            self.streams[stream].append(dict(facts, time=time.perf_counter(), arrays=marks))

    def _values(self, array: Any) -> Any:
        if type(array).__name__ in ("RowSparseNDArray", "CSRNDArray"):
            array = array.tostype("default")
        return self._read(array)

    def _value_read(self, original: Function, array: Any) -> Any:
        values = original(array)
        self._note_read("read", array)
        return values

    def _value_awaited(self, original: Function, array: Any) -> None:
        original(array)
        self._note_read("wait", array)

    def _note_read(self, kind: str, array: Any) -> None:
        hooks = self._hooks
        if hooks.in_net or hooks.in_loader or hooks.in_update or not self._observer.is_main():
            return
        frame: Any = sys._getframe(1)
        while frame and not is_user_file(frame.f_code.co_filename):
            frame = frame.f_back
        if frame:
            code = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
            self._note(kind, [array], label=code, input=array.shape, samples=0)

    def _parameter_made(self, original: Function, made: Any, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        if not self._updates and type(made).__name__ != "Constant":
            self._created.append(weakref.ref(made))

    def _gradient_attached(self, original: Function, array: Any, *args: Any, **kwargs: Any) -> None:
        original(array, *args, **kwargs)
        if not self._updates and len(self._attached) < MOST_ARRAYS:
            self._attached.append(array)

    def _gluon_arrays(self) -> "list[tuple[str, Function]]":
        alive = [made() for made in self._created]
        ready = [parameter for parameter in alive if parameter is not None and parameter._data]
        if not ready:
            return [("array", lambda a=array: a) for array in self._attached]
        return [(parameter.name, lambda p=parameter: p._data[0]) for parameter in ready]

    @staticmethod
    def _module_arrays(module: Any) -> "list[tuple[str, Function]]":
        group = module._exec_group
        names, copies = group.param_names + group.aux_names, group.param_arrays + group.aux_arrays
        return [(name, lambda c=each: c[0]) for name, each in zip(names, copies)]

    def _snapshot(self, when: str) -> None:
        # Under the static flags, reading a running mean does not wait for the step that writes it.
        self._mx.nd.waitall()
        counts: collections.Counter[str] = collections.Counter()
        marks, changes = {}, {}
        for name, current in self._tracked[:MOST_ARRAYS]:
            counts[role(name)] += 1
            key, values = f"{role(name)} {counts[role(name)]}", self._values(current())
            label = name if "_" in name else key
            marks[key] = dict(fingerprint(values), label=label)
            before = self._before_first.pop(key, None)
            if when == "0":
                self._before_first[key] = values
            elif before is not None and before.shape == values.shape:
                change = fingerprint(values - before, UPDATE_FLOOR * typical_size(before))
                changes[key] = dict(change, label=label)
        self.parameters[when] = {"time": time.perf_counter(), "arrays": marks, "changes": changes}

    def _write(self, text: str) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + text).split("\n")
        self._unfinished_line = self._unfinished_line[-10000:]
        self._keep(lines)

    def _log(self, original: Function, logger: Any, record: Any) -> None:
        original(logger, record)
        if is_user_file(record.pathname):
            try:
                self._keep(record.getMessage().split("\n"))
            except (TypeError, ValueError):  # logging, too, lets a bad format pass
                self._keep([str(record.msg)])

    def _keep(self, lines: "list[str]") -> None:
        room = MOST_PER_STREAM - len(self.printed)
        self.printed.extend((time.perf_counter(), line) for line in lines[:room])


class _Tee:
    def __init__(self, stream: Any, copy: Function) -> None:
        self._stream, self._copy = stream, copy

    def write(self, text: str) -> Any:
        written = self._stream.write(text)
        self._copy(text)
        return written

    def writelines(self, lines: Any) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
