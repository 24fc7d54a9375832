"""Programs that could make the analysis run away are fixed within a cap on calls and memory."""

import resource
import subprocess
import sys

import pytest

HEAD = """\
import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
"""
TRAINING = """
net = nn.HybridSequential()
net.add(nn.Dense(8), nn.Dense(8), nn.Dense(1))
net.initialize()
trainer = gluon.Trainer(net.collect_params(), "sgd")
x = nd.ones((4, 4))
for step in range(10000):
    with autograd.record():
        loss = net(x)
    loss.backward()
    trainer.step(4)
"""


def lines(template, count):
    return "".join(template.format(n=n, next=n + 1) + "\n" for n in range(count))


def block(body):
    return (
        "class Odd(nn.Block):\n"
        "    def __init__(self):\n        super().__init__()\n        self.fc = nn.Dense(4)\n"
        f"    def forward(self, x):\n{body}        return x\n"
        "odd = Odd()\nodd.initialize()\nfor i in range(10000):\n    odd(nd.ones((4, 4)))\n"
    )


PROGRAMS = {
    "a sum of 600 terms": block("        x = " + "self.fc(x) + " * 600 + "x\n"),
    "400 branches": block(
        "        if self.k == -1: pass\n" + lines("        elif self.k == {n}: x = x + {n}", 400)
    ),
    "600 chained calls": block("        x = x" + ".relu()" * 600 + "\n"),
    "90 nested blocks": "".join(" " * n + f"for i{n} in range(99):\n" for n in range(18))
    + "".join(" " * n + f"if i0 > {n}:\n" for n in range(18, 90))
    + " " * 90
    + "nd.ones(1).asnumpy()\n",
    "1000 calls deep": lines("def f{n}(x): return f{next}(x)", 1000)
    + "def f1000(x): return x.asnumpy()\nfor i in range(10000): f0(nd.ones(1))\n",
    "calls that double": lines("def f{n}(x): return f{next}(x) + f{next}(x)", 200)
    + "def f200(x): return x\nf0(nd.ones(1))\n",
    "recursion": "def a(x): return b(a(x))\ndef b(x): return a(b(x))\na(nd.ones(1))\n",
    "1000 base classes": "class C0(nn.Block):\n    def forward(self, x): return x\n"
    + lines("class C{next}(C{n}):\n    def forward(self, x): return super().forward(x)", 1000)
    + "for i in range(10000): C1000()(nd.ones(1))\n",
    "lists that double": "l = [nd.ones(1)]\n"
    + lines("l = l + l; l = [l, l]; l = (*l, *l)", 200)
    + "print(l); nn.Dense(1)(*l); nd.concat(*l)\n",
    "arguments that double": "def f(*a): return a\nl = (1, 2)\n"
    + lines("def f{n}(*a): return a\nl = f{n}(*l, *l)", 200),
    "constants that double": "s = 'ab'; n = 9\n" + lines("s = s + s; n = n * n", 200),
    "things that hold themselves": "l = []; l.append(l); d = {}; d['d'] = d; d[0] = l\n"
    "s = nn.Sequential(); s.add(s); s.me = s; l.append(s)\n"
    "for i in range(10000):\n    s(l); s(d); print(l, d)\n    for each in l: each(d)\n",
    "data sets that wrap each other": "d = gluon.data.vision.MNIST()\n"
    + lines("d = d.transform(lambda x, y: (x / {next}, y))", 1000)
    + "for x, y in gluon.data.DataLoader(d, 4): pass\n",
    "1000 nets within each other": "s0 = nn.Dense(1)\n"
    + lines("s{next} = nn.HybridSequential(); s{next}.add(s{n}, s{n})", 1000)
    + "for i in range(10000): s1000(nd.ones(1))\n",
}
PROJECTS = {
    "an import cycle": {
        "main.py": "from a import *\nthing(nd.ones(1))\n",
        "a.py": "from b import *\nfrom b import thing\n",
        "b.py": "from main import *\nfrom a import thing\n",
    },
    "imports 300 deep": {
        "main.py": "from m0 import thing\nthing(nd.ones(1))\n",
        **{f"m{n}.py": f"from m{n + 1} import thing\n" for n in range(300)},
    },
}

COUNTED = """
import itertools, os, sys, threading
from mxlint.cli import main

calls = itertools.count()

def count(*_):
    if next(calls) > 30_000_000:
        print("too many calls", file=sys.stderr, flush=True)
        os._exit(3)

threading.settrace(count)
sys.settrace(count)
sys.exit(main(sys.argv[1:]))
"""


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))


@pytest.mark.parametrize("name", [*PROGRAMS, *PROJECTS])
def test_it_ends_and_the_rest_of_the_file_is_still_fixed(name, tmp_path):
    files = PROJECTS.get(name) or {"main.py": PROGRAMS[name]}
    for path, text in {**files, "main.py": HEAD + files["main.py"] + TRAINING}.items():
        (tmp_path / path).write_text(text)
    (tmp_path / "pyproject.toml").touch()
    done = subprocess.run(
        [sys.executable, "-c", COUNTED, "check", "--diff", "--unsafe-fixes", "--jobs", "1"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=cap,
    )
    assert done.returncode == 1, done.stderr
    assert "+net.hybridize(" in done.stdout
