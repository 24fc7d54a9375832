"""Records the outputs of nets, the batches of loaders, and the arrays that the program reads."""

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
    """Groups calls into streams: by class of net and training mode, or by the line that reads."""

    def __init__(self, mx: Any, observer: Observer, reader: LateReader) -> None:
        self._mx, self._observer, self._reader = mx, observer, reader
        self._streams: Dict[Tuple[str, str, bool], _OpenStream] = {}
        wrap(mx.nd.NDArray, "asnumpy", self._value_read)

    def clear(self) -> None:
        self._streams.clear()

    def streams(self) -> List[Stream]:
        streams = []
        for (source, name, in_training), seen in self._streams.items():
            label = f"{name} in training" if in_training else name
            streams.append(Stream(source, label, seen.count, seen.samples, seen.calls))
        return streams

    def output(self, net: Any, inputs: Any, outputs: Any) -> None:
        mx = self._mx
        if isinstance(net, mx.executor.Executor):
            source, label, inputs = "net", "the executor", net.arg_arrays
        else:
            source = "loss" if isinstance(net, mx.gluon.loss.Loss) else "net"
            label = type(net).__name__.replace("Hybrid", "")
        input_arrays = arrays_in(mx, inputs)
        shape = list(input_arrays[0].shape) if input_arrays else []
        batch_axis = 1 if getattr(net, "_layout", None) == "TNC" and len(shape) == 3 else 0
        samples = shape[batch_axis] if shape else 0
        if source == "net":
            Counters.samples += samples
        key = source, label, bool(mx.autograd.is_recording())
        self._add_call(key, arrays_in(mx, outputs), shape, samples)

    def batch(self, loader: Any, batch: Any) -> None:
        arrays = arrays_in(self._mx, batch)
        shape = list(arrays[0].shape) if arrays else []
        sampler = getattr(loader, "_batch_sampler", None)
        samples = getattr(loader, "batch_size", 0) or getattr(sampler, "_batch_size", 0) or 0
        lengths = {array.shape[0] if array.shape else 0 for array in arrays}
        # The first axis may be time, so it counts the samples only if all arrays have one length.
        if len(lengths) == 1 and (not samples or min(lengths) <= samples):
            samples = min(lengths)
        self._add_call(("batch", "the loader", False), arrays, shape, samples)

    def _add_call(self, key: Any, arrays: List[Any], shape: List[int], samples: int) -> None:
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
            return values  # only a program with no nets is compared by the values that it reads
        frame: Any = sys._getframe(1)
        while frame and not is_user_file(frame.f_code.co_filename):
            frame = frame.f_back
        if frame and self._observer.is_watching():
            code = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
            stream = self._streams.setdefault(("read", code, False), _OpenStream())
            stream.count += 1
            if stream.count <= _MOST_READS:
                now, arrays = time.perf_counter(), [fingerprint(values)]
                stream.calls.append(ObservedCall(now, Counters.updates, [], 0, arrays))
        return values
