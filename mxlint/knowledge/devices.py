"""The calls that choose a device, and the arguments that name it."""

from __future__ import annotations

from mxlint.knowledge.arrays import MOVES
from mxlint.knowledge.lookup import function
from mxlint.knowledge.rows import words

KEYWORDS = ("ctx", "ctx_list", "context", "device")
CPUS = words("mxnet.cpu mxnet.current_context")
"""Calls that give a CPU. The current context is one unless the program names another device."""
SET_DEFAULT = ("mxnet.test_utils.set_default_context", "mxnet.test_utils.set_default_device")
GPU_IF_THERE_IS_ONE = words("try_gpu try_all_gpus")
"""Helpers from the book "Dive into Deep Learning" that pick a GPU, or else the CPU."""
_POSITIONS = {
    **dict.fromkeys(words("as_in_context as_in_ctx to_device reset_ctx reset_device"), 0),
    **dict.fromkeys(words("set_default_context set_default_device Context simple_bind bind"), 0),
    **dict.fromkeys(words("split_and_load initialize load_parameters load_params"), 1),
    "Module": 4,
}

PLACE_PARAMETERS = words("""
    initialize reset_ctx reset_device load load_dict share_parameters
""")
DEVICE_KEYWORDS = words("ctx device")
MOVES_BATCH = MOVES | {"split_and_load"}


def position_in(name: str) -> int | None:
    """Where the device stands among the arguments of this function or method."""
    row = function(name)
    if row and "ctx" in row.parameters:
        return row.parameters.index("ctx")
    return _POSITIONS.get(name.rpartition(".")[2])
