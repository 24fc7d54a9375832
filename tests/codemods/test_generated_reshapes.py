"""Reshapes that no longer read `.shape` give the same arrays, whatever the input's shape."""

import json
import random
import subprocess
import sys

import pytest

COUNT = 60
HEAD = """\
import mxnet as mx
from mxnet import {imports}
from mxnet.gluon import nn

GROUPS = 2


class Mixer(nn.Block):
    def __init__(self, width):
        super().__init__()
        self.width = width
        self.conv = nn.Conv2D(width, 1, in_channels=6)

    def forward(self, x):
        {body}
        return {ns}.tanh(y) * 2


net = Mixer(6)
net.initialize(mx.init.Xavier())
results = []
for step in range(9):
    shape = [(5, 6, 4, 7), (1, 6, 7, 1), (2, 6, 2, 3)][step % 3]
    results.append(net({ns}.random.uniform({size}=shape)))
"""
# Each reads the four sizes in another way, and says how they are then spelt.
READS = [
    (["b, c, h, w = x.shape"], "b c h w"),
    (["b, c = x.shape[:2]", "h, w = x.shape[2:]"], "b c h w"),
    (["shape = x.shape", "h, w = shape[2:]"], "shape[0] shape[1] h w"),
    (["_, c, h, w = x.shape"], "len(x) c h x.shape[-1]"),
    ([], "x.shape[0] x.shape[1] x.shape[2] x.shape[3]"),
]
RUNNER = """
import json, runpy, sys
import mxnet as mx

report = {}
for path in sys.argv[1:]:
    mx.random.seed(0)
    names = runpy.run_path(path)
    report[path] = {
        "is_graph": getattr(names["net"], "_cached_op", None) is not None,
        "shapes": [each.shape for each in names["results"]],
        "numbers": [n for each in names["results"] for n in each.asnumpy().ravel().tolist()],
    }
print(json.dumps(report))
"""


def regrouped(rng, axes):
    """Each axis is a list of factors. Some are split, and some neighbours are merged."""
    result = []
    for axis in axes:
        if result and rng.random() < 0.3:
            result[-1] = result[-1] + axis
        elif len(axis) > 1 and rng.random() < 0.6:
            cut = rng.randrange(1, len(axis))
            result += [axis[:cut], axis[cut:]]
        else:
            result.append(axis)
    return result if len(result) > 1 else axes


def generate(rng, is_version_2):
    lines, spelt = rng.choice(READS)
    b, c, h, w = spelt.split()
    part = rng.choice([f"({c} // GROUPS)", f"int({c} / GROUPS)"])
    axes = [[b], ["GROUPS", part], [h], [w]]
    lines = [*lines, rng.choice(["y = self.conv(x)", "y = self.conv(x) + x * 0.5"])]
    for _ in range(rng.randint(1, 3)):
        axes = regrouped(rng, axes)
        sizes = [" * ".join(each).replace(f"GROUPS * {part}", c) for each in axes]
        if rng.random() < 0.3:
            sizes[rng.randrange(len(sizes))] = "-1"
        order = rng.sample(range(len(axes)), len(axes))
        axes = [axes[each] for each in order]
        written = rng.choice(["{}", "({})"]).format(", ".join(sizes))
        lines.append(f"y = y.reshape({written}).transpose({tuple(order)})")
    if rng.random() < 0.3:
        lines.append(f"y = y / {c}")
    names = {"imports": "nd", "ns": "nd", "size": "shape"}
    names = {"imports": "np", "ns": "np", "size": "size"} if is_version_2 else names
    return HEAD.format(body="\n        ".join(lines), **names)


@pytest.mark.parametrize(
    ("interpreter", "version"), [("mxnet_python", "1.9"), ("mxnet2_python", "2.0")]
)
@pytest.mark.usefixtures("plain_mxnet")
def test_reshapes_give_the_same_arrays_in_a_graph(interpreter, version, tmp_path, request):
    python, rng = request.getfixturevalue(interpreter), random.Random(version)
    names = [f"net_{number}.py" for number in range(COUNT)]
    for name in names:
        text = generate(rng, version == "2.0")
        for side in ("old", "new"):
            (tmp_path / side).mkdir(exist_ok=True)
            (tmp_path / side / name).write_text(text)

    flags = ["--select", "MX102", "--fix", "--unsafe-fixes", "--no-cache"]
    command = [sys.executable, "-m", "mxlint", "check", *flags, "--mxnet-version", version, "."]
    fixing = subprocess.run(command, cwd=tmp_path / "new", capture_output=True, text=True)
    assert fixing.returncode == 0, fixing.stdout + fixing.stderr

    paths = [f"{side}/{name}" for name in names for side in ("old", "new")]
    run = subprocess.run(
        [python, "-c", RUNNER, *paths], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    for name in names:
        old, new = report[f"old/{name}"], report[f"new/{name}"]
        source = (tmp_path / "new" / name).read_text()
        assert new["shapes"] == old["shapes"], source
        assert new["numbers"] == pytest.approx(old["numbers"], rel=1e-3, abs=1e-4), source
    # The others have no form in codes, and must be left as they are.
    assert sum(report[f"new/{name}"]["is_graph"] for name in names) >= COUNT // 3
