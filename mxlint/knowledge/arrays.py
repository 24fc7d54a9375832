"""Arrays and operators of `mx.nd`, `mx.np` and `mx.sym`."""

from __future__ import annotations

from mxlint.knowledge.python import is_host_random
from mxlint.knowledge.rows import words

ARRAY_PROPERTIES = words("shape size ndim dtype stype context ctx device")
ARRAY_METHODS = words("""
    abs all any arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort
    as_in_context as_in_ctx as_nd_ndarray as_np_ndarray astype broadcast_axes broadcast_like
    broadcast_to cbrt ceil clip copy copyto cos cosh cumsum degrees depth_to_space detach diag
    diagonal dot eval exp expand_dims expm1 fix flatten flip floor get_backend_symbol get_children
    get_inputs get_internals gradient log log10 log1p log2 log_sigmoid log_softmax max mean min mish
    nanprod nansum nonzero norm one_hot ones_like optimize_for pad pick prod radians rcbrt
    reciprocal relu repeat reshape reshape_like reshape_view rint round rsqrt shape_array sigmoid
    sign sin sinh size_array slice slice_assign slice_assign_scalar slice_axis slice_like softmax
    softmin sort space_to_depth split split_v2 sqrt square squeeze std sum swapaxes take tan tanh
    tile to_device topk tostype transpose trunc var zeros_like
""")
"""Methods of NDArray, `mx.np.ndarray` or Symbol that give an array."""
EXPLICIT_SYNCS = words("asnumpy asscalar wait_to_read")
NUMPY_STYLE_SYNCS = words("item tolist")
MOVES = words("as_in_context as_in_ctx to_device copyto")
NOT_ARRAYS = words("waitall save load load_json set_np reset_np seed use_np num_gpus NDArray")


def is_random(name: str) -> bool:
    in_mxnet = name.startswith("mxnet.") and ("random" in name.lower() or ".sample_" in name)
    return is_host_random(name) or (in_mxnet and not name.endswith(".seed"))
