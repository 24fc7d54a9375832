"""What the arguments of MXNet's and NumPy's functions say about shapes and dtypes."""

from __future__ import annotations

from typing import NamedTuple

from mxlint.knowledge.lookup import function
from mxlint.knowledge.rows import words

KEEP_SHAPE = words("array asarray ascontiguousarray astype asnumpy copy clip float32")
"""NumPy's functions and methods whose result has the same shape as their operand."""
DTYPES = {
    **{name: name for name in words("float16 float32 float64 int8 uint8 int32 int64 bool")},
    **{"half": "float16", "single": "float32", "double": "float64"},
}
FIXED_SIZE = words("imresize resize center_crop fixed_crop transform_eval CenterCrop")
"""Image functions and transforms whose result has the size that they are given."""
SHAPE_KEEPING_LAYERS = words("""
    Activation BatchNorm Dropout ELU GELU InstanceNorm LayerNorm LeakyReLU PReLU SELU Swish
""")


class ReshapeCodes(NamedTuple):
    """Special sizes in a reshape: copy the input's next axis, merge its next two, or split one."""

    copy: str
    merge: str
    split: str


RESHAPE_CODES = {1: ReshapeCodes("0", "-3", "-4"), 2: ReshapeCodes("-2", "-5", "-6")}
"""The special sizes of `reshape`, by major version. On 2.0, only `npx.reshape` takes them."""
INFER = "-1"

_NUMPY_SHAPES = {
    **dict.fromkeys(words("zeros ones empty full random.random random.standard_normal"), 0),
    **dict.fromkeys(words("random.normal random.uniform random.randint"), 2),
}


def shape_position(name: str) -> tuple[int, bool] | None:
    """The position of a function's shape argument, and whether it is spread as in `rand(2, 3)`."""
    if name.rpartition(".")[2] in ("rand", "randn"):
        return 0, True
    if name.startswith("numpy."):
        position = _NUMPY_SHAPES.get(name.removeprefix("numpy."))
        return None if position is None else (position, False)
    row = function(name)
    parameters = row.parameters if row and row.outputs and "data" not in row.parameters else ()
    found = [parameters.index(each) for each in ("shape", "size") if each in parameters]
    return (found[0], False) if found and parameters[0] not in ("a", "array") else None
