"""Reads the files that a rehearsal wrote, by value. NumPy and MXNet are at hand only here."""

import contextlib
import gzip
import hashlib
import importlib
import inspect
import io
import itertools
import json
import numbers
import os
import pickle
import sys
from typing import Any, Callable, Dict, List

from .fingerprints import LateReader
from .messages import Digest, StoredArray
from .values import ValueWriter

_LARGEST_PARSED = 1 << 30
_MXNET_ARRAYS = b"\x12\x01\0\0\0\0\0\0"
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_IMAGES = (_JPEG, _PNG, b"BM", b"II*\0", b"MM\0*")
_PNG_DEPTH_OFFSET = 24
_MOST_MASK_VALUES = 32
"""A picture with no more levels than this holds labels, not shades."""
_JPEG_SLACK = 16
"""Levels by which JPEG's own rounding can magnify a difference of one."""


def digest_files(
    mx: Any, paths: List[str], scratch: str, beat: Callable[[], None]
) -> Dict[str, Digest]:
    digests = {}
    with ValueWriter(scratch) as writer:
        for path in paths:
            beat()
            with contextlib.suppress(OSError):  # a worker may delete it meanwhile
                digests[path] = _digest(mx, path, writer)
    return digests


def _digest(mx: Any, path: str, writer: ValueWriter) -> Digest:
    checksum = hashlib.sha256()
    with open(path, "rb") as file:
        data = file.read(_LARGEST_PARSED)
        checksum.update(data)
        for block in iter(lambda: file.read(1 << 24), b""):
            checksum.update(block)
            data = b""
    content = _Content(mx, writer)
    try:
        content.parse(path, data)
    except Exception:  # any parser may reject any file, which leaves the checksum
        content = _Content(mx, writer)
    return Digest(content.arrays, content.lines, checksum.hexdigest())


class _Content:
    def __init__(self, mx: Any, writer: ValueWriter) -> None:
        self._mx, self._numpy, self._writer = mx, sys.modules["numpy"], writer
        self.arrays: Dict[str, StoredArray] = {}
        self.lines: List[str] = []
        self._seen: Dict[int, Any] = {}

    def parse(self, path: str, data: bytes) -> None:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        if data.startswith(_MXNET_ARRAYS):
            is_numpy_style = getattr(self._mx, "is_np_array", bool)()
            self._add("", (self._mx.npx if is_numpy_style else self._mx.nd).load(path))
        elif data.startswith(b"\x93NUMPY"):
            self._add_numpy_arrays(io.BytesIO(data))
        elif data.startswith(b"PK\x03\x04"):
            self._add("", dict(self._numpy.load(io.BytesIO(data), allow_pickle=True)))
        elif data.startswith(b"\x89HDF"):
            with importlib.import_module("h5py").File(io.BytesIO(data), "r") as file:
                self._add("", file)
        elif data.startswith(b"SQLite format"):
            self._add_database(path)
        elif data.startswith(_IMAGES) and b"\0" in data:
            self._add_picture(data)
        elif data.startswith(b"\x80"):
            self._add_pickles(io.BytesIO(data))
        elif b"\0" not in data:
            self._add_text(data.decode(errors="backslashreplace"))

    def _add_numpy_arrays(self, stream: io.BytesIO) -> None:
        self._add_each(stream, lambda: self._numpy.load(stream, allow_pickle=True))

    def _add_pickles(self, stream: io.BytesIO) -> None:
        self._add_each(stream, lambda: pickle.load(stream))

    def _add_each(self, stream: io.BytesIO, read: Callable[[], Any]) -> None:
        """A program may save one value after another into the same open file."""
        self._add("", read())
        for number in itertools.count(2):
            if stream.tell() == len(stream.getbuffer()):
                return
            self._add(f"value {number}", read())

    def _add_database(self, path: str) -> None:
        connection = importlib.import_module("sqlite3").connect(path)
        with contextlib.closing(connection):
            self.lines = list(connection.iterdump())

    def _add_picture(self, data: bytes) -> None:
        if data.startswith(_PNG) and data[_PNG_DEPTH_OFFSET] > 8:
            return  # MXNet would decode only the upper half of each value
        pixels = self._mx.image.imdecode(data).asnumpy()
        levels = self._numpy.count_nonzero(self._numpy.bincount(pixels.ravel()))
        slack = _JPEG_SLACK if data.startswith(_JPEG) else int(levels > _MOST_MASK_VALUES)
        self.arrays["pixels"] = self._writer.store(pixels)._replace(slack=slack)

    def _add_text(self, text: str) -> None:
        try:
            value = json.loads(text)
        except ValueError:
            self.lines = text.splitlines()
            return
        if isinstance(value, dict) and {"nodes", "heads"} <= set(value):
            self.lines = [_operator(node) for node in value["nodes"]] + [f"heads {value['heads']}"]
        else:
            self._add("", value)

    def _add(self, name: str, value: Any) -> None:
        numpy = self._numpy
        if isinstance(value, self._mx.nd.NDArray):
            self.arrays[name or "the array"] = self._writer.store(LateReader(self._mx).read(value))
        elif isinstance(value, numpy.ndarray) and value.dtype.kind in "biuf":
            self.arrays[name or "the array"] = self._writer.store(value)
        elif value is None or isinstance(value, (str, numbers.Number, numpy.generic, os.PathLike)):
            self.lines.append(f"{name}: {value}")
        elif isinstance(value, (bytes, bytearray)):
            self._add_bytes(name, value)
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            for key, item in self._members(value):
                self._add(f"{name}/{key}".lstrip("/"), item)
            if not hasattr(value, "__dict__"):  # two lists may be one in only one of the programs
                del self._seen[id(value)]

    def _add_bytes(self, name: str, data: Any) -> None:
        with contextlib.suppress(Exception):  # an optimizer's states are a pickle in a pickle
            if data.startswith(b"\x80"):
                return self._add(name, pickle.loads(data))
        self.arrays[name or "the bytes"] = self._writer.store(self._numpy.frombuffer(data, "uint8"))

    def _members(self, value: Any) -> Any:
        gluon, library = self._mx.gluon, type(value).__module__.partition(".")[0]
        if isinstance(value, dict):
            # An exported graph and its parameters are named alike, whatever the names are.
            is_export = all(str(key).startswith(("arg:", "aux:")) for key in value)
            return enumerate(value.values()) if is_export else _in_order(value.items())
        if isinstance(value, self._numpy.ndarray):
            return enumerate(value.ravel())
        if isinstance(value, (list, tuple)):
            return enumerate(value)
        if isinstance(value, (set, frozenset)):
            return enumerate(sorted(value, key=repr))
        if isinstance(value, gluon.Block):
            return enumerate(value.collect_params().values())
        if isinstance(value, gluon.Parameter):
            return enumerate((value._data or [])[:1])
        if library == "pandas":
            return enumerate(value.to_csv().splitlines())
        if library == "h5py":
            content = value.items() if hasattr(value, "items") else [("", value[()])]
            return [*content, ("attributes", dict(value.attrs))]
        if library == "mxnet" or inspect.isclass(value) or inspect.isroutine(value):
            return ()  # the insides of an optimizer or a metric, or a mere name
        _, *state = value.__reduce_ex__(2)  # all that a pickle of it holds
        return enumerate(list(each) if hasattr(each, "__next__") else each for each in state)


def _in_order(items: Any) -> Any:
    return sorted(items, key=lambda item: str(item[0]))


def _operator(node: Any) -> str:
    """A node of an exported graph, without the names that depend on the blocks' classes."""
    options = {key: value for key, value in node.get("attrs", {}).items() if key[:2] != "__"}
    return f"{node['op']} {sorted(options.items())} of {[each[:2] for each in node['inputs']]}"
