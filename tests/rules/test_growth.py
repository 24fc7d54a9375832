"""Five times the code in one file takes about five times the steps, findings and fixes included."""

import sys

import pytest

from mxlint.analysis.project import Target
from mxlint.engine.catalogue import load_rules
from mxlint.engine.programs import run_rules
from mxlint.source.document import document_from_text
from mxlint.source.parse import parse

HEAD = "import mxnet as mx\nfrom mxnet import gluon\nfrom mxnet.gluon import nn\n"
NET = """
class Net{n}(nn.Block):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential()
        self.body.add(nn.Dense(64), nn.Dense(10))

    def forward(self, x):
        return mx.nd.relu(self.body(x))
"""
TRAINING = """
net{n}, total{n} = Net{n}(), 0
net{n}.initialize()
trainer{n} = gluon.Trainer(net{n}.collect_params(), "sgd")
for x, y in gluon.data.DataLoader(gluon.data.vision.MNIST().transform_first(abs), 32):
    with mx.autograd.record():
        loss = gluon.loss.L2Loss()(net{n}(x), y)
    loss.backward()
    trainer{n}.step(32)
    if verbose:
        print("a step")
    total{n} += loss.mean().asscalar()
print(total{n})
"""
INDENTED = TRAINING.replace("\n", "\n    ")


def repeated(text, count):
    return "".join(text.format(n=number) for number in range(count))


LAYOUTS = {
    "top level": lambda count: repeated(NET + TRAINING, count),
    "many functions": lambda count: repeated(NET + "\ndef train{n}():" + INDENTED, count),
    "one function": lambda count: repeated(NET, count) + "def main():" + repeated(INDENTED, count),
}


def steps_and_fixes(text):
    """Calls and lines are both counted: a scan of all events may call nothing."""
    module, rules = parse(document_from_text("/project/train.py", HEAD + text)), load_rules()
    steps = 0

    def count(*_):
        nonlocal steps
        steps += 1
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        claims = run_rules(module, None, Target(), rules)
    finally:
        sys.settrace(previous)
    assert not claims.errors
    return steps, sum(bool(each.fix) for each in (*claims.findings, *claims.assumed))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_steps_grow_in_line_with_the_file(layout):
    steps_and_fixes(layout(1))  # Compiles the patterns.
    (small, few), (large, many) = steps_and_fixes(layout(8)), steps_and_fixes(layout(40))
    assert many == 5 * few >= 5 * 8 * 4
    assert large < 5.1 * small


def nested_nets(count):
    wrap = "net{next} = nn.HybridSequential()\nnet{next}.add(net{n}, net{n})\n"
    nets = "".join(wrap.format(n=number, next=number + 1) for number in range(count))
    return f"net0 = nn.Dense(1)\n{nets}for step in range(10000):\n    net{count}(mx.nd.ones(1))\n"


def test_steps_grow_in_line_with_nets_within_each_other():
    steps_and_fixes(nested_nets(1))
    (small, few), (large, many) = (steps_and_fixes(nested_nets(count)) for count in (60, 300))
    assert many == few > 0
    assert large < 5.1 * small
