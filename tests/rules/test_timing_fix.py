"""MX601's fix may add an import, which code that lists the globals would notice."""

import json

import pytest
from marked import check

PROGRAM = """\
import time
from mxnet import gluon

net = gluon.nn.Dense(4)
for x in gluon.data.DataLoader(gluon.data.vision.MNIST(), 32):
    start = time.time()
    out = net(x[0])
    print(time.time() - start)
print({shown})
"""


@pytest.mark.parametrize(("shown", "is_assumed"), [("globals()", True), ("net", False)])
def test_a_new_import_is_an_assumption_if_the_globals_are_listed(tmp_path, shown, is_assumed):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "bench.py").write_text(PROGRAM.format(shown=shown))
    [found] = check(tmp_path, "--select", "MX601")
    assert ("a new variable in `globals()`" in json.dumps(found["fix"])) == is_assumed
