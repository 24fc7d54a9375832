"""The checked-in tables say what the probes find in MXNet 1.9.1 and 2.0."""

import runpy
from pathlib import Path

import pytest

from mxlint.knowledge import lookup

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "tools/knowledge/generate.py"))
# All the nets take minutes: `generate.py --table nets` probes them.
SMALL_NETS = r"(BasicBlock|Bottleneck)V\d$|\.DenseNet$"


@pytest.mark.parametrize("table", ["operators", "objects", "python", "layers", "pairs", "versions"])
def test_every_row_is_what_mxnet_does(table, mxnet_python, mxnet2_python):
    assert GENERATOR["measure"](table, [mxnet_python, mxnet2_python]) == lookup.table(table)


def test_small_nets_are_what_mxnet_does(mxnet_python, mxnet2_python):
    found = GENERATOR["measure"]("nets", [mxnet_python, mxnet2_python], SMALL_NETS)
    assert len(found) == 5
    assert found == {name: lookup.table("nets")[name] for name in found}
