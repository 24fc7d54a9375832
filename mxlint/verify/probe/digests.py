"""Reads the files that a rehearsal wrote, by value. NumPy and MXNet are at hand only here."""

import contextlib
import gzip
import hashlib
import io
import json
import numbers
import pickle
import re
import sys
from typing import Any, Callable, Dict, List, Set

from .fingerprints import LateReader, fingerprint
from .messages import Digest, Fingerprint

MOST_FILES, MOST_LINES = 200, 5000
_LARGEST_PARSED = 1 << 30
_MXNET_ARRAYS = b"\x12\x01\0\0\0\0\0\0"
_IMAGES = (b"\x89PNG", b"\xff\xd8\xff", b"BM", b"II*\0", b"MM\0*")
_DEEPEST = 8
_NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


def digest_files(mx: Any, paths: List[str], beat: Callable[[], None]) -> Dict[str, Digest]:
    """Of many files, the first and the last are read. The others count by their names."""
    digests = dict.fromkeys(paths, Digest({}, [], ""))
    for path in dict.fromkeys(paths[: MOST_FILES // 2] + paths[-MOST_FILES // 2 :]):
        beat()
        with contextlib.suppress(OSError):
            digests[path] = _digest(mx, path)
    return digests


def _digest(mx: Any, path: str) -> Digest:
    checksum = hashlib.sha256()
    with open(path, "rb") as file:
        data = file.read(_LARGEST_PARSED)
        checksum.update(data)
        for block in iter(lambda: file.read(1 << 24), b""):
            checksum.update(block)
            data = b""
    content = _Content(mx)
    try:
        content.parse(path, data)
    except Exception:  # any parser may reject any file, which leaves the checksum
        content = _Content(mx)
    return Digest(content.arrays, content.lines, checksum.hexdigest())


class _Content:
    def __init__(self, mx: Any) -> None:
        self._mx, self._numpy = mx, sys.modules["numpy"]
        self.arrays: Dict[str, Fingerprint] = {}
        self.lines: List[str] = []
        self._seen: Set[int] = set()

    def parse(self, path: str, data: bytes) -> None:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
        if data.startswith(_MXNET_ARRAYS):
            is_numpy_style = getattr(self._mx, "is_np_array", bool)()
            self._add("", (self._mx.npx if is_numpy_style else self._mx.nd).load(path), 0)
        elif data.startswith((b"\x93NUMPY", b"PK\x03\x04")):
            loaded = self._numpy.load(io.BytesIO(data), allow_pickle=True)
            self._add("", dict(loaded) if hasattr(loaded, "files") else loaded, 0)
        elif data.startswith(_IMAGES) and b"\0" in data:
            pixels = self._mx.image.imdecode(data).asnumpy()
            self.arrays["pixels"] = fingerprint(pixels, is_coarse=True)
        elif data.startswith(b"\x80"):
            self._add("", pickle.loads(data), 0)
        elif b"\0" not in data:
            self._add_text(data.decode())
        if len(self.lines) > MOST_LINES:
            rest = _NUMBER.findall("\n".join(self.lines[MOST_LINES:]))
            self.arrays["the later numbers"] = fingerprint(self._numpy.array(rest, "float64"))
            self.lines[MOST_LINES:] = [f"and {len(self.lines) - MOST_LINES} more lines"]

    def _add_text(self, text: str) -> None:
        try:
            value = json.loads(text)
        except ValueError:
            self.lines = text.splitlines()
            return
        if isinstance(value, dict) and {"nodes", "heads"} <= set(value):
            self.lines = [_operator(node) for node in value["nodes"]] + [f"heads {value['heads']}"]
        else:
            self._add("", value, 0)

    def _add(self, name: str, value: Any, depth: int) -> None:
        mx, numpy = self._mx, self._numpy
        if isinstance(value, mx.nd.NDArray):
            value = LateReader(mx).read(value)
        if isinstance(value, numpy.ndarray) and value.dtype.kind in "biuf":
            self.arrays[name or "the array"] = fingerprint(value)
        elif value is None or isinstance(value, (str, numbers.Number, numpy.generic)):
            self.lines.append(f"{name}: {value}")
        elif isinstance(value, bytes):
            if value.startswith(b"\x80") and depth < _DEEPEST:  # an optimizer's states
                self._add(name, pickle.loads(value), depth + 1)
        elif depth < _DEEPEST and id(value) not in self._seen:
            if hasattr(value, "__dict__"):
                self._seen.add(id(value))
            for key, item in self._members(value):
                self._add(f"{name}/{key}".lstrip("/"), item, depth + 1)

    def _members(self, value: Any) -> Any:
        gluon = self._mx.gluon
        if isinstance(value, dict):
            # An exported graph and its parameters are named alike, whatever the names are.
            is_export = all(str(key).startswith(("arg:", "aux:")) for key in value)
            return enumerate(value.values()) if is_export else value.items()
        if isinstance(value, (list, tuple, self._numpy.ndarray)):
            return enumerate(value)
        if isinstance(value, gluon.Block):
            return enumerate(value.collect_params().values())
        if isinstance(value, gluon.Parameter):
            return enumerate((value._data or [])[:1])
        if type(value).__module__.startswith("pandas"):
            return enumerate(value.to_csv().splitlines())
        if type(value).__module__.startswith("mxnet"):
            return ()  # the insides of an optimizer or a metric
        return getattr(value, "__dict__", {}).items()


def _operator(node: Any) -> str:
    """A node of an exported graph, without the names that depend on the blocks' classes."""
    options = {key: value for key, value in node.get("attrs", {}).items() if key[:2] != "__"}
    return f"{node['op']} {sorted(options.items())} of {[each[:2] for each in node['inputs']]}"
