"""Shapes and devices, as far as the code shows them."""

import pytest

from mxlint.analysis.arrays import shapes as arrays
from mxlint.analysis.interpreter.roots import analyse
from mxlint.analysis.project import Target
from mxlint.source import tree
from mxlint.source.syntax import fill

HEADER = "import mxnet as mx\nimport numpy as np\nimport other\nfrom mxnet import nd\n"


class Alone:
    def resolve(self, importer, name, level):
        return None


def ask(question, source):
    program = analyse(fill(tree.Module("/program.py", f"{HEADER}{source}\n")), Alone(), Target())
    return question(program, program.entry.body[-1].value)


@pytest.mark.parametrize(
    ("source", "shape"),
    [
        ("nd.zeros((2, 3))", (2, 3)),
        ("np.random.randn(4, other.n).astype('float32')", (4, None)),
        ("nd.random.normal(0, 1, (5, 6))[0]", (6,)),
        ("nd.array(other.row).expand_dims(0)", (1, ...)),
        ("nd.array([other.row]) / 255", (1, ...)),
        ("other.row[np.newaxis, :]", (1, None, ...)),
        ("x = nd.ones((7, 3))\nfor i in range(7):\n    y = x[i : i + 1]\ny", (1, 3)),
        ("for row in np.zeros((7, 3)):\n    y = row\ny", (3,)),
        ("def f(x):\n    return x.transpose((1, 0))\nf(nd.ones((2, 3)))", (3, 2)),
        ("x = nd.ones((1, 2)) if other.c else nd.ones((1, 3))\nx", (1, ...)),
        ("nd.ones((2, 3)).sum(axis=-1)", (2,)),
        ("nd.ones((2, 3)).T", (3, 2)),
        ("nd.ones((1, 3)) + nd.ones((4, 5, 3))", (4, 5, 3)),
        ("nd.ones((1, 3)) + other.x", (...,)),
        ("nd.ones((2, 3)).reshape((-3, -2))", (...,)),
        ("rows = [other.a]\nrows.append(other.b)\nnd.array(rows)", (...,)),
        (
            "def f(x, n):\n    return x.reshape((1, n))\nf(nd.ones(2), 2)\nf(nd.ones(3), 3)",
            (1, None),
        ),
        ("nd.ones((2, 3))[other.rows]", (...,)),
        ("x = nd.ones(3)\nfor _ in other.steps:\n    x = x.expand_dims(0)\nx", (...,)),
    ],
)
def test_shapes(source, shape):
    assert ask(arrays.shape_of, source) == shape
