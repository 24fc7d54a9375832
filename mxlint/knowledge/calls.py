"""The library functions and methods that the abstract run and the data flow treat specially."""

from __future__ import annotations

import sys

from mxlint.knowledge.data import BACKGROUND_LIBRARIES, ELEMENTWISE_WRAPPERS
from mxlint.knowledge.names import LIBRARIES
from mxlint.knowledge.rows import words

NEVER_RUN_NETS = sys.stdlib_module_names - BACKGROUND_LIBRARIES
"""Libraries that never hybridize or run a net that they are given."""
DECORATOR_LIBRARIES = LIBRARIES.union(
    sys.stdlib_module_names, words("typing_extensions six backports cached_property")
)
"""The libraries whose decorators can be judged by name, with `HARMLESS_DECORATORS`."""
PROPAGATE_ERRORS = ("mxnet.", "builtins.open", "tqdm.", "name_scope")
"""Prefixes of the context managers that never swallow an exception."""

MAKE_TEXT = words("builtins.print builtins.str builtins.repr builtins.format")
MAKE_SCALARS = {f"builtins.{name}" for name in words("len int float bool round str")}
KEEP_ELEMENTS = ELEMENTWISE_WRAPPERS | {
    f"builtins.{name}" for name in words("list tuple set reversed iter sorted")
}
ADD_ELEMENT = words("append add insert appendleft")
MAKE_SUBPARSER = words("add_argument_group add_mutually_exclusive_group add_subparsers add_parser")
FILL_TEMPLATE = words("format format_map substitute safe_substitute")

READ_SCALAR = words("asscalar item float int")
CONVERT_STYLE = {"as_np_ndarray": "np", "as_nd_ndarray": "nd"}
SPLIT_ARRAY = words("split SliceChannel split_v2 array_split")
PARAMETER_ATTRIBUTES = words("weight bias gamma beta")
FETCH_SAMPLE = words("__getitem__ next __next__ iter_next getdata")
TRANSFORM_DATASET = words("transform transform_first")
DERIVE_DATASET = TRANSFORM_DATASET | words("filter shard take")

LOAD_SERVED_MODEL = words("model_fn initialize")
MODEL_POSITIONS = {"transform_fn": 0, "predict_fn": 1}
"""The position at which each of SageMaker's handlers gets the model."""
VIEW_METHODS = words("get post put on_message")
HANDLER_SIGNATURES = (["event", "context"], ["data", "context"], ["request", "context"])
