"""Generated nets compute the same outputs and gradients, under the same names, after the fixes."""

import json
import random
import subprocess
import sys

import pytest

COUNT = 20
# Each line maps `h`, of shape (batch, 4), to the same shape. {ns} is the operator namespace.
ANYWHERE = [
    "h = {ns}.tanh(self.dense(h))",
    "h = self.dense(h) + h",
    "h = h - h.mean(axis=1, keepdims=True)",
    "h = h / ({ns}.abs(h).sum(axis=0) + 1)",
    "h = (h * x - 1) ** 2 / 4",
    "h = -h * (h > x)",
    "h = {ns}.maximum(h, x.mean(axis=0))",
    "h = h * h[:, -1:]",
    "h = h + h[0]",
    "h = h.T.T * 0.5",
    "h = h.reshape(-1, 2, 2)[:, ::-1].reshape(-1, 4)",
    "h = h * self.gain.data()",
    "h = self.helper(h)",
    "h = {ns}.sin(h) * x if self.flag else h + x[1]",
    "for _ in range(2):\n            h = h + self.dense(h) * 0.1",
]
VERSION_1 = [
    "h = h.reshape((h.shape[0], 2, -1)).flatten()",
    "h = h + h.detach()[:, 1].reshape(-1, 1)",
    "h = nd.add(h, x[1:2]).astype('float32', copy=False)",
    "a, b = nd.split(h, num_outputs=2)\n        h = nd.concat(b, a * b, dim=1)",
    "total = 0\n        total += x * 2\n        h = h + total",
    "h = nd.reshape(h, (h.shape[0], -1))",
]
BLOCK = """
class {name}(nn.Block):
    def __init__(self, flag):
        super().__init__()
        self.flag = flag
        self.dense = nn.Dense(4, in_units=4)
        self.gain = {parameter}("gain", shape=(1, 4))

    def helper(self, h):
        return {ns}.cos(h) * h.max(axis=1, keepdims=True)

    def forward(self, x):
        h = self.dense(x) + self.gain.data()
        {body}
        return h
"""
LOOP = """
net.initialize(mx.init.Xavier())
results = []
for step in range(9):
    x = {ns}.sin({ns}.arange(4.0 * (2 + step % 3)) + step).reshape((-1, 4))
    with autograd.record():
        out = net(x)
    out.backward()
    results += [out] + [each.grad().copy() for each in net.collect_params().values()]
"""
RUNNER = """
import json, runpy, sys
import mxnet as mx

report = {}
for path in sys.argv[1:]:
    mx.random.seed(0)
    with mx.name.NameManager():
        names = runpy.run_path(path)
    report[path] = {
        "is_graph": getattr(names["net"], "_cached_op", None) is not None,
        "names": list(names["net"].collect_params()),
        "numbers": [n for each in names["results"] for n in each.asnumpy().ravel().tolist()],
    }
print(json.dumps(report))
"""


def generate(rng, is_version_2):
    ns = "np" if is_version_2 else "nd"
    lines = ANYWHERE if is_version_2 else ANYWHERE + VERSION_1
    parameter = "gluon.Parameter" if is_version_2 else "self.params.get"
    text = f"import mxnet as mx\nfrom mxnet import autograd, gluon, {ns}\n"
    text += "from mxnet.gluon import nn\n"
    layers = ["nn.Dense(4, in_units=4)", "nn.Activation('tanh')"]
    for name in ("First", "Second")[: rng.randint(0, 2)]:
        body = "\n        ".join(rng.sample(lines, 4)).format(ns=ns)
        block = BLOCK.format(name=name, parameter=parameter, ns=ns, body=body)
        text += block.replace("helper", f"helper_{name.lower()}") if "helper" in body else block
        layers.append(f"{name}({rng.random() < 0.5})")
    rng.shuffle(layers)
    for container, held in (("inner", layers[:1]), ("net", ["inner", *layers[1:]])):
        scope = (
            "" if is_version_2 or rng.random() < 0.3 else f"with {container}.name_scope():\n    "
        )
        text += f"\n{container} = nn.Sequential()\n{scope}{container}.add({', '.join(held)})\n"
    return text + LOOP.format(ns=ns)


@pytest.mark.parametrize(
    ("interpreter", "version"), [("mxnet_python", "1.9"), ("mxnet2_python", "2.0")]
)
@pytest.mark.usefixtures("plain_mxnet")
def test_fixed_nets_are_graphs_that_compute_the_same(interpreter, version, tmp_path, request):
    python, rng = request.getfixturevalue(interpreter), random.Random(version)
    names = [f"net_{number}.py" for number in range(COUNT)]
    for name in names:
        text = generate(rng, version == "2.0")
        for side in ("old", "new"):
            (tmp_path / side).mkdir(exist_ok=True)
            (tmp_path / side / name).write_text(text)

    flags = ["--select", "MX101,MX102,MX103", "--fix", "--unsafe-fixes", "--no-cache"]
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
        assert new["is_graph"], source
        assert new["names"] == old["names"], source
        assert new["numbers"] == pytest.approx(old["numbers"], rel=1e-3, abs=1e-4), source
