"""What passes inside the program: outputs of nets, batches, and arrays that it reads."""

import linecache
import sys
import time
from typing import Any, Dict, List, Tuple

from .events import Observer, thread
from .fingerprints import LateReader, arrays_in, fingerprint
from .instrument import is_user_file
from .loops import Counters
from .messages import ObservedCall, Stream
from .patching import Function, wrap

MOST_CALLS = 600
_MOST_READS = 200
_MOST_ROWS = 4096


class _OpenStream:
    def __init__(self) -> None:
        self.count = self.samples = 0
        self.calls: List[ObservedCall] = []


class Calls:
    """One stream for each class of net in training and in prediction, and for each reading line."""

    def __init__(self, mx: Any, observer: Observer, reader: LateReader) -> None:
        self._mx, self._observer, self._reader = mx, observer, reader
        self._streams: Dict[Tuple[str, str, bool], _OpenStream] = {}
        wrap(mx.nd.NDArray, "asnumpy", self._value_read)

    def clear(self) -> None:
        self._streams.clear()

    def streams(self) -> List[Stream]:
        return [
            Stream(source, label + " in training" * in_training, it.count, it.samples, it.calls)
            for (source, label, in_training), it in self._streams.items()
        ]

    def output(self, net: Any, inputs: Any, outputs: Any) -> None:
        mx = self._mx
        if isinstance(net, mx.executor.Executor):
            source, label, inputs = "net", "the executor", net.arg_arrays
        else:
            source = "loss" if isinstance(net, mx.gluon.loss.Loss) else "net"
            label = type(net).__name__.replace("Hybrid", "")
        first = arrays_in(mx, inputs)[:1]
        shape = list(first[0].shape) if first else []
        axis = 1 if getattr(net, "_layout", None) == "TNC" and len(shape) == 3 else 0
        samples = shape[axis] if shape else 0
        if source == "net":
            Counters.samples += samples
        key = source, label, bool(mx.autograd.is_recording())
        self._note(key, arrays_in(mx, outputs), shape, samples)

    def batch(self, loader: Any, batch: Any) -> None:
        arrays = arrays_in(self._mx, batch)
        shape = list(arrays[0].shape) if arrays else []
        sampler = getattr(loader, "_batch_sampler", None)
        size = getattr(loader, "batch_size", 0) or getattr(sampler, "_batch_size", 0)
        sizes = {array.shape[0] if array.shape else 0 for array in arrays}
        # A batch may be time-major, so its first axis counts only where all its arrays agree.
        samples = min(sizes) if len(sizes) == 1 and (not size or min(sizes) <= size) else size
        self._note(("batch", "the loader", False), arrays, shape, samples or 0)

    def _note(self, key: Any, arrays: List[Any], shape: List[int], samples: int) -> None:
        stream = self._streams.setdefault(key, _OpenStream())
        with_rows = key[0] != "loss" and stream.samples < _MOST_ROWS
        stream.count += 1
        stream.samples += samples
        if stream.count > MOST_CALLS:
            self._reader.wait_later(arrays)
            return
        call = ObservedCall(time.perf_counter(), Counters.updates, shape, samples, [])
        stream.calls.append(call)
        self._reader.read_later(
            arrays, lambda read: call.arrays.extend(fingerprint(each, with_rows) for each in read)
        )

    def _value_read(self, original: Function, array: Any) -> Any:
        values = original(array)
        if thread.in_net or thread.in_loader or thread.in_update or thread.work:
            return values  # where there are nets, their outputs say more
        frame: Any = sys._getframe(1)
        while frame and not is_user_file(frame.f_code.co_filename):
            frame = frame.f_back
        if frame and self._observer.is_watching():
            code = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
            stream = self._streams.setdefault(("read", code, False), _OpenStream())
            stream.count += 1
            if stream.count <= _MOST_READS:
                marks = [fingerprint(values)]
                stream.calls.append(
                    ObservedCall(time.perf_counter(), Counters.updates, [], 0, marks)
                )
        return values
