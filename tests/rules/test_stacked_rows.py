"""`mx.nd` stacks the elements of a vector to a column, which one index does not."""

import pytest

from mxlint import api

PROGRAM = """\
import numpy as np
from mxnet import nd

table = {table}
for step in range(1000):
    rows = np.random.randint(0, 100, 32)
    print(nd.stack(*[table[i] for i in rows]))
"""


@pytest.mark.parametrize(
    ("table", "kinds"),
    [("nd.zeros((100, 3))", {"testable"}), ("nd.array(np.load('y.npy'))", {"testable", "open"})],
)
def test_a_run_settles_the_shape_only_if_the_code_shows_the_rank(table, kinds, tmp_path):
    (tmp_path / "main.py").write_text(PROGRAM.format(table=table))
    [finding] = api.check(tmp_path, select=["MX304"], no_cache=True).diagnostics
    assert {each.kind for each in finding.fix.rests_on} == kinds
