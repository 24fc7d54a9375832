"""Stores every element of the arrays in written files, for the driver, which has no NumPy."""

import sys
from typing import IO, Any

from .fingerprints import as_floats, typical_size
from .messages import StoredArray

VALUES = "values"
"""The name of the file, in the scratch folder, that holds the elements."""
_LARGEST_COUNTED = 1 << 24
"""Every float32 above this is a whole number, so such a value need not be a count."""
_LARGEST_COUNTED_COARSE = 1 << 8


def store_array(file: IO[bytes], array: Any) -> StoredArray:
    """Append a NumPy array's elements to the file of values, and describe where they are."""
    numpy = sys.modules["numpy"]
    floats, is_coarse = as_floats(array)
    if array.dtype.kind in "biu":
        native = "uint8" if array.dtype.kind == "b" else array.dtype.newbyteorder("=")
        elements, is_whole = array.ravel().astype(native), True
    else:
        elements, is_whole = floats, _holds_counts(numpy, floats, is_coarse)
    offset = file.tell()
    file.write(numpy.ascontiguousarray(elements).data)
    with numpy.errstate(all="ignore"):
        scale = typical_size(floats)
    shape = list(array.shape)
    return StoredArray(shape, elements.dtype.char, offset, scale, is_whole, is_coarse, slack=0)


def _holds_counts(numpy: Any, floats: Any, is_coarse: bool) -> bool:
    """Whether these floats are really integers, which is how MXNet stores classes and ids."""
    with numpy.errstate(all="ignore"):
        if not numpy.array_equal(floats, numpy.rint(floats)):
            return False
        largest = _LARGEST_COUNTED_COARSE if is_coarse else _LARGEST_COUNTED
        is_beyond_float32 = not numpy.array_equal(floats, floats.astype("float32"))
        return is_beyond_float32 or bool((abs(floats) <= largest).all())
