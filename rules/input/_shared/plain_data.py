"""Data that needs no work for each sample, or only work that suits a whole batch."""

from __future__ import annotations

from mxlint.analysis.loaders.datasets import option_of
from mxlint.analysis.values import Array, Items, Object, Unknown, Value
from mxlint.knowledge import data
from mxlint.knowledge.python import TABLE_LIBRARIES


def is_plain_arrays(loader: Object) -> bool:
    """Whether the loader only picks rows from arrays, and stacks them in the usual way."""
    dataset = loader.wraps
    if not isinstance(dataset, Object) or dataset.api != data.ARRAY_DATASET or dataset.cls:
        return False
    columns = dataset.origin.args.positional
    is_in_memory = all(isinstance(each, Items) or is_array(each) for each in columns)
    return option_of(loader, "batchify_fn") is None and bool(columns) and is_in_memory


def is_array(column: Value) -> bool:
    """Whether it is an array in memory, of MXNet or of NumPy."""
    if isinstance(column, Unknown):
        made = column.origin
        is_mapped = made and (made.short_name == "memmap" or "mmap_mode" in made.args.keywords)
        return column.library in TABLE_LIBRARIES and not is_mapped
    return isinstance(column, Array)
