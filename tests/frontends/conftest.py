import json
import subprocess
import sys

import pytest

# Only train.py says that `net` is a block, and that `report` runs in every step.
FILES = {
    "pyproject.toml": '[tool.mxlint]\nselect = ["MX001", "MX104", "MX2"]\n',
    "model.py": """\
from mxnet.gluon import nn


def build():
    net = nn.HybridSequential()
    net.add(nn.Dense(8, activation="relu"), nn.Dense(1))
    return net
""",
    "meter.py": """\
def read(loss):
    return loss.mean().asscalar()
""",
    "train.py": """\
import mxnet as mx
from mxnet import autograd, gluon

import meter
from model import build

net = build()
net.initialize()
title = "é😀"; net.hybridize()
trainer = gluon.Trainer(net.collect_params(), "sgd")
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(mx.nd.ones((64, 4))), batch_size=4)
for epoch in range(1000):
    total = 0.0
    for batch in loader:
        with autograd.record():
            loss = net(batch) ** 2
        loss.backward()
        trainer.step(4)
        total += meter.read(loss)
    print(title, total)
""",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "my project é"
    root.mkdir()
    for name, text in FILES.items():
        (root / name).write_text(text, encoding="utf-8")
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def run():
    def run_module(*arguments, **options):
        command = [sys.executable, "-m", *arguments]
        return subprocess.run(
            command, capture_output=True, encoding="utf-8", timeout=600, **options
        )

    return run_module


@pytest.fixture
def command_line_findings(run):
    def findings():
        result = run("mxlint", "check", "--output-format", "json")
        keys = ("path", "line", "column", "code", "message")
        return sorted(tuple(each[key] for key in keys) for each in json.loads(result.stdout))

    return findings
