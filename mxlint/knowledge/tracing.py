"""What a forward may use while it is traced into a graph."""

from __future__ import annotations

from mxlint.knowledge.arrays import ARRAY_PROPERTIES, OPERATOR_MODULES
from mxlint.knowledge.names import F
from mxlint.knowledge.rows import words

ARRAY_ONLY = ARRAY_PROPERTIES | words("""
    T grad attach_grad copyto tostype writable slice_assign slice_assign_scalar asnumpy asscalar
    as_in_context as_in_ctx to_device backward copy detach wait_to_read
""")
"""Attributes and methods of an array that a Symbol lacks, or that act differently on one."""
BROADCASTS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "%": "mod",
    "**": "power",
    "==": "equal",
    "!=": "not_equal",
    ">": "greater",
    ">=": "greater_equal",
    "<": "lesser",
    "<=": "lesser_equal",
}
BROADCASTING_FUNCTIONS = {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "modulo": "mod",
    **{
        name: name
        for name in words("""
            add power maximum minimum equal not_equal greater greater_equal lesser lesser_equal
            logical_and logical_or logical_xor
        """)
    },
}
"""For each `mx.nd` function that broadcasts, the suffix of its `broadcast_*` operator."""
ALSO_SYMBOLIC = words("power maximum minimum")
"""The broadcasting functions that `mx.sym` has under the same name."""
SEVERAL_OUTPUTS = ("unroll", "begin_state", "Custom", "foreach", "while_loop", "cond")
SEE_NO_VALUES = frozenset(
    f"builtins.{name}"
    for name in words("enumerate isinstance len list reversed sum super tuple zip")
)
"""Builtins that never look at an array's values, and so act alike on a Symbol."""
MODE_TESTS = words("mxnet.autograd.is_training mxnet.autograd.is_recording")
MODE_SCOPES = words("pause record train_mode predict_mode")
ARRAY_KINDS = (F, "mxnet.nd.NDArray", "mxnet.sym.Symbol", "mxnet.np.ndarray")
TRACEABLE = (*OPERATOR_MODULES, "builtins.", "itertools.", "collections.", "functools.")
WITHOUT_SYMBOL = ("sparse.", "np.array", "np.asarray")
"""Prefixes of the operators that cannot be called on symbols."""
