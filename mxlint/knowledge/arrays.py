"""Arrays and operators of `mx.nd`, `mx.np` and `mx.sym`."""

from __future__ import annotations

from functools import cache

from mxlint.knowledge.lookup import method
from mxlint.knowledge.python import is_host_random
from mxlint.knowledge.rows import words

ARRAY_PROPERTIES = words("shape size ndim dtype stype context ctx device")
ARRAY_NAMESPACES = {"nd": "nd", "np": "np", "npx": "np", "sym": "sym", "random": "nd"}
"""For each module of MXNet, the style of array ("nd", "np" or "sym") that its functions return."""
EXPLICIT_SYNCS = words("asnumpy asscalar wait_to_read")
NUMPY_STYLE_SYNCS = words("item tolist")
MOVES = words("as_in_context as_in_ctx to_device copyto")
"""Methods that put an array on another device."""
SHARES_HOST_MEMORY = words("from_numpy from_dlpack to_dlpack_for_read to_dlpack_for_write")
"""Functions that share memory with another library, whose writes MXNet's engine cannot see."""
NEVER_FROM_OPERATORS = words("""
    ImportError KeyError KeyboardInterrupt StopIteration SystemExit ZeroDivisionError
""")
"""Exceptions that no operator raises, so handlers for them cannot catch an operator's error."""
POSITIONS = words("argmax argmin")
"""Reductions that give an index rather than a value."""
REDUCTIONS = POSITIONS | words("sum mean max min")
SAME_IN_NUMPY = REDUCTIONS | words("abs ceil floor sign sqrt square exp log tanh maximum minimum")
"""Operators that NumPy has under the same name, given no other option than `axis`."""
ROUNDED_OTHERWISE = words("sum mean exp log tanh sign")
"""Operators whose results may differ from NumPy's in the last digits, or for NaN."""
SKIP_NAN_BEFORE_1_9 = POSITIONS | words("max min")
"""Reductions that ignore NaN before MXNet 1.9, unlike NumPy's."""
NUMPY_CONVERSIONS = words("tolist flatten astype copy sum mean max min argmax argmin")
"""Methods of a NumPy array whose result does not share its memory."""
FILLS_FLOAT32 = frozenset(
    f"mxnet.{name}" for name in words("nd.zeros nd.ones nd.empty nd.full np.zeros np.ones np.empty")
)
GIVES_INTEGERS = words("randint multinomial shape_array size_array imread imdecode load")
GIVES_NP_INTEGERS = (
    GIVES_INTEGERS
    | POSITIONS
    | words("""
        argsort nonzero choice permutation count_nonzero all any isnan isinf isfinite where equal
        not_equal greater greater_equal less less_equal logical_and logical_or logical_not
    """)
)
"""Functions of `mx.np` that may return integers or booleans, even when given floats."""
MORE_OUTPUTS = words("output_mean_var state_outputs ret_typ")
"""Options that can make an operator return a list of arrays instead of one."""
NOT_ARRAYS = words("waitall save load load_json set_np reset_np seed use_np num_gpus NDArray")
"""Names in MXNet's array modules whose call does not simply return an array."""
_UNPROBED_ARRAY_METHODS = words("""
    eval get_backend_symbol get_children get_inputs get_internals gradient optimize_for
    reshape_view slice_assign slice_assign_scalar
""")

FROM_HOST = ("mxnet.nd.array", "mxnet.np.array")
ARRAY_MODULES = ("mxnet.nd.", "mxnet.np.", "mxnet.npx.")
OPERATOR_MODULES = (*ARRAY_MODULES, "mxnet.sym.")
OWN_GENERATOR_MODULES = ("numpy.", "mxnet.nd.", "mxnet.np.", "mxnet.random.")
"""Modules with a global random generator that is not reseeded after a fork."""
SPLITS = words("split split_v2 SliceChannel")
SORTS = words("topk sort argsort")
MOVE_AXES = words("transpose swapaxes expand_dims")
REARRANGE_AXES = words("reshape squeeze transpose")
REDUCTION_OPTIONS = words("axis keepdims exclude")
SIZE_READS = words("len shape size")
LAYOUT_PROPERTIES = words("shape size ndim dtype")
SLICE_BOUNDS = ("begin", "end", "step")
SHAPE_AND_PLACE = words("shape context ctx device dtype")
CONSTANT_ARRAYS = [
    f"mxnet.{style}.{name}"
    for style in ("nd", "np")
    for name in ("array", "zeros", "ones", "full", "arange", "eye", "linspace")
]
RESHAPES = MOVES | {"reshape", "astype", "expand_dims", "transpose"}
"""Methods that move out of a loop with the constant array before them: `ones(4).astype(t)`."""
KEEP_MEMORY_KIND = ("copy", "astype", "detach", "tostype")
"""Methods whose result is in pinned or shared memory if the original array is."""
JOINS = words("""
    mxnet.nd.concat mxnet.nd.Concat mxnet.nd.concatenate mxnet.np.concatenate mxnet.np.vstack
    mxnet.np.hstack mxnet.np.dstack
""")
HEAVY_OPERATORS = words("""
    dot batch_dot matmul einsum tensordot gemm gemm2 linalg_gemm linalg_gemm2 Convolution
    convolution Deconvolution FullyConnected fully_connected RNN rnn sort argsort topk
""")
VAGUE_PARAMETERS = ("data", "lhs", "rhs", "x", "y", "a", "b", "x1", "x2", "src", "other")
"""Parameter names that are too vague to name a new constant after."""


@cache
def gives_array(name: str) -> bool:
    """Whether this method of NDArray, `mx.np.ndarray` or Symbol gives arrays."""
    rows = filter(None, (method("nd", name), method("np", name)))
    return name in _UNPROBED_ARRAY_METHODS or any(row.outputs for row in rows)


def is_random(name: str) -> bool:
    in_mxnet = name.startswith("mxnet.") and ("random" in name.lower() or ".sample_" in name)
    return is_host_random(name) or (in_mxnet and not name.endswith(".seed"))
