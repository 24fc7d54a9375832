"""The inference, seen through the rule that depends on all of it: is a hot net unhybridized?"""

import json
import subprocess
import sys
import textwrap

import pytest

HEADER = "import mxnet as mx\nfrom mxnet import gluon, nd\nfrom mxnet.gluon import nn\n"
BUILD = """
def build():
    net = nn.HybridSequential()
    net.add(nn.Dense(8), nn.Dense(2))
    return net
"""
RUN = "for step in range(100):\n    {}(nd.ones((1, 4))).wait_to_read()\n"

REPORTED = {
    "alias": "model = build()  # here\nother = model\n" + RUN.format("other"),
    "tuple": "def two():\n    return build(), 3\nmodel, _ = two()  # here\n" + RUN.format("model"),
    "registry": "MAKERS = {'a': build}\nmodel = MAKERS['a']()  # here\n" + RUN.format("model"),
    "closure": "model = build()  # here\ndef go(x):\n    return model(x)\n" + RUN.format("go"),
    "partial": (
        "import functools\nmodel = build()  # here\ndef go(net, x):\n    return net(x)\n"
        "bound = functools.partial(go, model)\n" + RUN.format("bound")
    ),
    "attribute": (
        "class Server:\n    def __init__(self):\n        self.net = build()  # here\n"
        "    def __call__(self, x):\n        return self.net(x)\nserver = Server()\n"
        + RUN.format("server")
    ),
    "global": (
        "model = None\ndef load():\n    global model\n    model = build()  # here\nload()\n"
        + RUN.format("model")
    ),
    "subclass": (
        "class Base(nn.HybridBlock):\n    def hybrid_forward(self, F, x):\n"
        "        return F.relu(x) + 1\nclass Net(Base):\n    pass\nmodel = Net()  # here\n"
        + RUN.format("model")
    ),
    "zoo": "model = gluon.model_zoo.vision.get_model('vgg11')  # here\n" + RUN.format("model"),
    "gluoncv": (
        "from gluoncv import model_zoo\nmodel = model_zoo.get_model('x')  # here\n"
        + RUN.format("model")
    ),
    "gluonnlp": (
        "import gluonnlp\nmodel, vocab = gluonnlp.model.get_model('bert_12_768_12')  # here\n"
        + RUN.format("model")
    ),
    "sibling": "from parts import make\nmodel = make()  # here\n" + RUN.format("model"),
    "star": "from parts import *\nmodel = make()  # here\n" + RUN.format("model"),
    "switched_off": "model = build()  # here\nmodel.hybridize(False)\n" + RUN.format("model"),
    "recursion": (
        "def again(n):\n    return again(n - 1) if n else 0\nagain(9)\nmodel = build()  # here\n"
        + RUN.format("model")
    ),
}
QUIET = {
    "once": "model = build()\nmodel(nd.ones((1, 4)))\n",
    "flag": "import sys\nmodel = build()\nif sys.argv[1:]:\n    model.hybridize()\n"
    + RUN.format("model"),
    "callee": "from parts import prepare\nmodel = build()\nprepare(model)\n" + RUN.format("model"),
    "in_a_list": "model = build()\nfor each in [model, build()]:\n    each.hybridize()\n"
    + RUN.format("model"),
    "escapes": "import elsewhere\nmodel = build()\nelsewhere.tune(model)\n" + RUN.format("model"),
    "rebound": "model = build()\nmodel = len\n" + RUN.format("model"),
    "always_breaks": "model = build()\n" + RUN.format("model") + "    break\n",
    "gated": (
        "model = build()\nfor step in range(100):\n    if step % 50 == 0:\n"
        "        model(nd.ones((1, 4)))\n"
    ),
    "per_epoch": (
        "model = build()\nrows = gluon.data.DataLoader([1, 2], 1)\nfor step in range(100):\n"
        "    for row in rows:\n        pass\n    model(nd.ones((1, 4)))\n"
    ),
    "test_module": "import pytest\nmodel = build()\n" + RUN.format("model"),
}
PARTS = """
    from mxnet.gluon.model_zoo import vision
    def make():
        return vision.resnet18_v1()
    def prepare(net):
        net.hybridize()
"""


@pytest.fixture(scope="module")
def reported_lines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "pyproject.toml").touch()
    (folder / "parts.py").write_text(textwrap.dedent(PARTS))
    for name, body in {**REPORTED, **QUIET}.items():
        (folder / f"{name}.py").write_text(HEADER + BUILD + body)
    command = [sys.executable, "-m", "mxlint", "check", "--select", "MX101"]
    run = subprocess.run([*command, "--output-format", "json"], cwd=folder, capture_output=True)
    assert run.returncode == 1, run.stderr
    findings = json.loads(run.stdout)
    return lambda name: [each["line"] for each in findings if each["path"] == f"{name}.py"]


@pytest.mark.parametrize("name", REPORTED)
def test_follows_the_net_to_its_hot_run(name, reported_lines):
    lines = (HEADER + BUILD + REPORTED[name]).split("\n")
    assert reported_lines(name) == [n for n, line in enumerate(lines, 1) if "# here" in line]


@pytest.mark.parametrize("name", QUIET)
def test_stays_quiet(name, reported_lines):
    assert reported_lines(name) == []
