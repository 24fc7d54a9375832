import pytest

from mxlint.verify.probe.compat import _Version

# What NumPy 1.24 and 2.x took away and MXNet 1.9.1 reads while it is imported.
REMOVED = "bool PZERO NZERO NINF PINF NAN NaN Inf alltrue sometrue product round_ msort"


def test_mxnet_imports_without_numpys_old_names(protected, mxnet_python):
    program = f"""
import numpy
for name in "{REMOVED}".split():
    vars(numpy).pop(name, None)
from probe import compat
compat.prepare()
import mxnet as mx
print(mx.np.ones(3).sum().item(), numpy.product([2, 3]), numpy.NINF)
numpy.msort([1])
"""
    result = protected(program, python=mxnet_python)
    assert result.stdout == "3.0 6 -inf\n", result.stderr
    assert "has no function 'msort'" in result.stderr


@pytest.mark.parametrize(("older", "newer"), [("1.9", "1.17"), ("1.26.4", "2.0.0rc1")])
def test_versions_compare_by_number(older, newer):
    assert _Version(older) < _Version(newer)
