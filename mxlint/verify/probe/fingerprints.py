"""A few numbers that stand for an array, and that move whenever any part of it does."""

import sys
from typing import Any

SAMPLES = 48
SLICES = 16
ROWS = 256


def arrays_in(mx: Any, value: Any) -> "list[Any]":
    if isinstance(value, mx.nd.NDArray):
        return [value]
    if isinstance(value, mx.io.DataBatch):
        value = [value.data, value.label]
    elif isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [array for item in value[:32] for array in arrays_in(mx, item)]
    return []


def fingerprint(array: Any, floor: float = 0.0, with_rows: bool = False) -> "dict[str, Any]":
    """`array` is NumPy's. Errors count against `scale`: its typical size, plus `floor`."""
    numpy = sys.modules["numpy"]
    flat = array.astype("float64").ravel()
    with numpy.errstate(all="ignore"):
        values = flat.tolist() if flat.size <= SAMPLES + SLICES else _summary(numpy, flat)
        mark = {
            "shape": array.shape,
            "half": array.dtype == numpy.float16,
            "scale": typical_size(flat) + floor,
            "values": values,
        }
        if with_rows and array.ndim and array.size and len(array) <= ROWS:
            rows = flat.reshape(len(array), -1)
            mark["rows"] = (rows.sum(axis=1) / rows.shape[1] ** 0.5).tolist()
    return mark


def typical_size(array: Any) -> float:
    """The root mean square of the finite values."""
    numpy = sys.modules["numpy"]
    finite = array[numpy.isfinite(array)].astype("float64")
    return float(numpy.sqrt(numpy.square(finite).mean())) if finite.size else 0.0


def _summary(numpy: Any, flat: Any) -> "list[float]":
    samples = flat[numpy.linspace(0, flat.size - 1, SAMPLES).astype("int64")]
    starts = numpy.arange(SLICES) * flat.size // SLICES
    # Over the root of its length, a slice's sum carries as much rounding as one element.
    sums = numpy.add.reduceat(flat, starts) / (flat.size / SLICES) ** 0.5
    return [*samples.tolist(), *sums.tolist()]
