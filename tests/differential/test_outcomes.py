"""The comparison notices each kind of harm, and nothing else."""

import pytest
from outcomes import difference
from trials import write_files

PROGRAM = """
import pickle
import mxnet as mx
mx.random.seed(0)
net = mx.gluon.nn.Sequential()
net.add(mx.gluon.nn.Dense(2, in_units=3))
net.initialize(mx.init.Constant(0.5))
net.save_parameters("net.params")
with open("arrays.pkl", "wb") as file:
    pickle.dump([mx.nd.ones(2)], file)
print("loss 0.2500 after 1000 steps")
print("took 1.5 s")
"""


@pytest.mark.parametrize(
    ("old", "new", "where"),
    [
        ("0.2500", "0.2501", None),
        ("1.5 s", "9.5 s", None),
        ("nn.Sequential", "nn.HybridSequential", None),
        ("0.2500", "0.2600", "output"),
        ("1000 steps", "1001 steps", "output"),
        ("loss", "error", "output"),
        ("Constant(0.5)", "Constant(0.51)", "files['net.params']"),
        ("ones(2)", "ones(2, dtype='float64')", "files['arrays.pkl']"),
        ("net.params", "other.params", "files"),
        ("mx.random.seed(0)", "raise SystemExit(3)", "exit status 0 became 3"),
        ("mx.random.seed(0)", "1 / 0", "exit status 0 became 1"),
    ],
)
@pytest.mark.parametrize("version", ["1.9", "2.0"])
def test_difference(version, old, new, where, tmp_path, runner_for):
    before, after = (
        runner_for(version).run(write_files({"main.py": text}, tmp_path / name))
        for name, text in (("before", PROGRAM), ("after", PROGRAM.replace(old, new)))
    )
    assert before.status == 0, before.errors
    found = difference(before, after)
    assert (found and found[: len(where or "")]) == where
