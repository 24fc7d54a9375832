"""Stores every element of the arrays in written files, for the driver, which has no NumPy."""

import os
import sys
from typing import Any

from .fingerprints import as_floats, typical_size
from .messages import StoredArray

VALUES = "values"
"""The file in the scratch folder."""
_LARGEST_COUNTED = 1 << 24
"""Above this every float32 is a whole number, so being one says nothing."""
_LARGEST_COUNTED_COARSE = 1 << 8


class ValueWriter:
    def __init__(self, scratch: str) -> None:
        self._file = open(os.path.join(scratch, VALUES), "wb")  # noqa: SIM115

    def __enter__(self) -> "ValueWriter":
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def store(self, array: Any) -> StoredArray:
        """`array` is NumPy's."""
        numpy = sys.modules["numpy"]
        floats, is_coarse = as_floats(array)
        if array.dtype.kind in "biu":
            native = "uint8" if array.dtype.kind == "b" else array.dtype.newbyteorder("=")
            elements, is_whole = array.ravel().astype(native), True
        else:
            elements, is_whole = floats, _holds_counts(numpy, floats, is_coarse)
        offset = self._file.tell()
        self._file.write(numpy.ascontiguousarray(elements).data)
        with numpy.errstate(all="ignore"):
            scale = typical_size(floats)
        shape = list(array.shape)
        return StoredArray(shape, elements.dtype.char, offset, scale, is_whole, is_coarse, 0)


def _holds_counts(numpy: Any, floats: Any, is_coarse: bool) -> bool:
    """MXNet keeps classes and ids as floats."""
    with numpy.errstate(all="ignore"):
        if not numpy.array_equal(floats, numpy.rint(floats)):
            return False
        largest = _LARGEST_COUNTED_COARSE if is_coarse else _LARGEST_COUNTED
        is_beyond_float32 = not numpy.array_equal(floats, floats.astype("float32"))
        return is_beyond_float32 or bool((abs(floats) <= largest).all())
