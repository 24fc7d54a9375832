import pytest

from mxlint.verify.timing.breakdown import operator_label


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("FullyConnected", "FullyConnected"),
        ("Pooling,Convolution,Activation,Convolution", "Convolution + 3 more"),
        ("[FullyConnected,Activation,]", "FullyConnected + 1 more"),
    ],
)
def test_operators_that_run_in_bulk_get_a_short_label(name, label):
    assert operator_label(name) == label
