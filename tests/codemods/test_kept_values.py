"""Fixes that keep a net or an array, or read later: what they rest on, and what they then print.

A fix without an open assumption must suit its program whatever happens late in the run.
"""

import itertools
import textwrap

import pytest
from outcomes import difference

from mxlint import api

PREAMBLE = """\
import argparse, json, os, random, tempfile, threading, time
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

parser = argparse.ArgumentParser()
parser.add_argument("--size", type=int, default=3)
args = parser.parse_args()
mx.random.seed(0)
ROWS = np.random.RandomState(0).rand(40, 3)


def build(activation="relu"):
    net = nn.HybridSequential()
    net.add(nn.Dense(4, activation=activation, in_units=3), nn.Dense(1, in_units=4))
    return net


def ready():
    net = build()
    net.initialize()
    return net


def publish(prefix):
    ready().save_parameters(prefix + ".params")
    graph = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    mx.model.save_checkpoint(prefix, 0, graph, {"fc_weight": nd.random.uniform(shape=(1, 3))}, {})


"""
RUN = "    return net(nd.array([row])).asnumpy()\n"
# Each defines `predict(row)`, which reads `CONFIG` and the files of its prefix.
SERVICES = {
    "inline": """
def predict(row):
    net = build(CONFIG["activation"])
    net.load_parameters(CONFIG["prefix"] + ".params")
"""
    + RUN,
    "helper": """
def restore(suffix):
    net = build(CONFIG["activation"])
    path = CONFIG["prefix"] + suffix
    net.load_parameters(path)
    net.hybridize()
    return net

def predict(row):
    net = restore(".params")
"""
    + RUN,
    "method": """
class Scorer:
    def __init__(self):
        self.config = CONFIG

    def restore(self):
        net = build(self.config["activation"])
        net.load_parameters("%s.params" % self.config["prefix"])
        return net

    def score(self, row):
        return self.restore()(nd.array([row])).asnumpy()

scorer = Scorer()

def predict(row):
    return scorer.score(row)
""",
    "module": """
def predict(row):
    symbol, weights, states = mx.model.load_checkpoint(CONFIG["prefix"], 0)
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", (1, 3))], for_training=False)
    module.set_params(weights, states)
    module.forward(mx.io.DataBatch([nd.array([row])]))
    return module.get_outputs()[0].asnumpy()
""",
}
TRAFFIC = """
def serve():
    for row in ROWS[:3]:
        print(predict(row))

def collect(found):
    for row in ROWS:
        found.append(predict(row))

for prefix in "ab":
    publish(prefix)
time.sleep(0.06)
serve()
CONFIG["activation"] = "tanh"
serve()
CONFIG["prefix"] = "b"
serve()
for delay in (0, 0, 0.06):
    publish("b")
    time.sleep(delay)
    serve()
for suffix in (".params", "-0000.params"):
    os.replace("a" + suffix, "b" + suffix)
serve()
results = [[] for _ in range(3)]
threads = [threading.Thread(target=collect, args=(each,)) for each in results]
for action in ("start", "join"):
    for thread in threads:
        getattr(thread, action)()
print(np.array(results).sum(axis=1))
"""
LOAD = """
def predict(row):
    net = build()
    net.load_parameters("a.params")
"""
SERVE = """
publish("a")
for row in ROWS:
    print(predict(row))
"""
TRAIN = """
net = ready()
trainer = gluon.Trainer(net.collect_params(), "sgd", {{"learning_rate": 0.01}})
for epoch in range(2):
    for x in gluon.data.DataLoader(ROWS.astype("float32"), 4):
{step}
        trainer.step(4)
    print(net[0].weight.data().asnumpy())
    {between}
"""
ONE_PASS = "with autograd.record():\n    loss = net(x * {0}) ** 2\nloss.backward()"
TWO_PASSES = """\
with autograd.record():
    losses = [net(part * {0}) ** 2 for part in (x[:2], x[2:])]
for loss in losses:
    loss.backward()"""
TABLE = """
def table(size):
    values = np.zeros(size)
    for index in range(size):
        values[index] = index * SCALE
    return nd.array(values)
"""
# What defines a constant, and the expression that gives it in a step.
CONSTANTS = {
    "literal": ("", "nd.array([1, 2, 3])"),
    "helper": ("def gains():\n    return nd.array([1, 2, 3])\n", "gains()"),
    "table": ("SCALE = 0.5\n" + TABLE, "table(x.shape[1])"),
}
FIT = """
graph = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc")
module = mx.mod.Module(mx.sym.LinearRegressionOutput(graph, name="softmax"))
batches = mx.io.NDArrayIter(ROWS, ROWS.sum(axis=1), 2)
module.bind(batches.provide_data, batches.provide_label)
module.init_params()
module.init_optimizer()
for step, batch in enumerate(batches):
    module.forward_backward(batch)
{}
print(weights["fc_weight"].asnumpy())
"""
FETCH = "weights, _ = module.get_params()"
COPY = "\nnet.save_parameters(path)\ntarget.load_parameters(path)"


def training(top, step, between="pass"):
    return top + TRAIN.format(step=textwrap.indent(step, " " * 8), between=between)


def fitting(*lines):
    return FIT.format(textwrap.indent("\n".join(lines), "    "))


def elements(*lines, before="pass"):
    body = textwrap.indent("\n".join(lines), "    ")
    return f"x = nd.array(ROWS)\nfound = []\n{before}\nfor i in range(40):\n{body}\nprint(found)\n"


WRITTEN = {
    **{
        f"MX501 {name}": 'CONFIG = {"prefix": "a", "activation": "relu"}\n' + service + TRAFFIC
        for name, service in SERVICES.items()
    },
    **{
        f"MX504 {name} in {passes}": training(top, step.format(constant))
        for (name, (top, constant)), (passes, step) in itertools.product(
            CONSTANTS.items(), {"one pass": ONE_PASS, "two passes": TWO_PASSES}.items()
        )
    },
    "MX504 graphs of several steps": """
net, losses = ready(), []
for x in gluon.data.DataLoader(ROWS.astype("float32"), 4):
    gains = nd.array([1, 2, 3])
    with autograd.record():
        losses.append(net(x * gains))
for loss in losses:
    loss.backward()
    print(net[0].weight.grad().asnumpy())
""",
    "MX209 fetch": fitting("module.update()", FETCH, "if step == 17:", "    break"),
    "MX209 temporary file": training(
        'path = os.path.join(tempfile.mkdtemp(), "net.params")\ntarget = ready()\n',
        ONE_PASS.format("target(x)") + COPY,
    ),
    "MX201 empty pass": """
net = ready()
for rows in (ROWS, ROWS[:0]):
    total = 0
    for x in gluon.data.DataLoader(rows.astype("float32"), 4):
        total += net(x).sum().asscalar()
    print(repr(total), type(total))
""",
    "MX201 count": """
net, count = ready(), 0
for x in gluon.data.DataLoader(ROWS.astype("float32"), 4):
    count += (net(x) < 1).astype("int32").sum().asscalar()
print(count, len(range(count)))
""",
    "MX201 two lists": training(
        "low, high = [], []\n",
        ONE_PASS.format(1) + "\nlow.append(loss.min().asscalar())\nhigh.append(loss.asnumpy())",
        "print(low, high)",
    ),
}
HELD_BACK = {
    "MX501 adapts the net": LOAD + "    net[1].bias.data()[:] += 1\n    x = nd.array([row])\n"
    "    net[0].bias.set_data(net[0].bias.data() + x.sum())\n" + RUN + SERVE,
    "MX501 training mode": LOAD + "    with autograd.train_mode():\n    " + RUN + SERVE,
    "MX501 weights that are drawn": """
def predict(row):
    net = build()
    net.initialize()
    net.load_parameters("a.params", allow_missing=True)
"""
    + RUN
    + SERVE,
    "MX501 later draws": """
def predict(row):
    net = ready()
    net.load_parameters("a.params")
    return net(nd.array([row]) + nd.random.normal(shape=3)).asnumpy()
"""
    + SERVE,
    "MX501 newest file": """
def restore():
    net = build()
    net.load_parameters(max(os.listdir("models")))
    return net

def predict(row):
    net = restore()
"""
    + RUN
    + SERVE,
    "MX501 state in the net": """
class Smooth(gluon.Block):
    def __init__(self):
        super().__init__()
        self.body, self.last = build(), 0

    def forward(self, x):
        self.last = self.last * 0.5 + self.body(x)
        return self.last

def predict(row):
    net = Smooth()
    net.load_parameters("a.params")
"""
    + RUN
    + SERVE,
    "MX501 numbered layers": LOAD + RUN + SERVE + 'ready().collect_params().save("b.params")\n',
    "MX501 kept outputs": 'CONFIG = {"prefix": "a"}\n'
    + SERVICES["module"].replace("[0].asnumpy()", "[0]")
    + 'publish("a")\nprint([predict(row) for row in ROWS])\n',
    "MX504 size from an option": training(
        "def gains():\n    return nd.ones(args.size)\n", ONE_PASS.format("gains()")
    ),
    "MX204 rounding": elements("found.append(nd.exp(x[i]).sum().asscalar())"),
    "MX204 unseen writer": elements(
        "found.append(x[i, 0].asscalar())", "ticker.tick()", before="import ticker; ticker.keep(x)"
    ),
    "MX204 array of one option": elements(
        "if args.size > 3:",
        "    found.append(w[i].asscalar())",
        before="if args.size > 3:\n    w = nd.ones(40)",
    ),
    "MX204 element held across a write": elements(
        "first = v[i]", "v[i] = 2", "found.append(first.asscalar())", before="v = nd.ones(40)"
    ),
    "MX209 update after the fetch": fitting(FETCH, "module.update()"),
    "MX209 skipped fetch": fitting("module.update()", "if step > 17:", "    continue", FETCH),
    "MX209 lasting file": training(
        'path = "net.params"\ntarget = ready()\n', ONE_PASS.format("target(x)") + COPY
    ),
}
NOT_FIXED = {
    "MX504 setting of each epoch": training(
        "SCALE = 0.5\ndef halve():\n    global SCALE\n    SCALE = 0.25\n" + TABLE,
        ONE_PASS.format("table(x.shape[1])"),
        "halve()",
    ),
    "MX504 list of each epoch": training(
        "GAINS = [1, 2, 3]\ndef gains():\n    return nd.array(GAINS)\n",
        ONE_PASS.format("gains()"),
        "GAINS.reverse()",
    ),
    "MX501 weights that are replaced": """
graph = mx.sym.FullyConnected(mx.sym.var("rows"), num_hidden=1, no_bias=True, name="fc")
arrays = {"fc_weight": nd.ones((1, 3))}
for row in ROWS:
    arrays["rows"] = nd.array([row])
    runner = graph.bind(mx.cpu(), arrays)
    print(runner.forward()[0].asnumpy())
    arrays["fc_weight"] = arrays["fc_weight"] * 0.9
""",
}


def fixes_of(name, source, folder):
    (folder / "pyproject.toml").touch()
    (folder / "main.py").write_text(PREAMBLE + source)
    settings = {"select": [name.split()[0]], "mxnet_version": "1.9", "no_cache": True}
    report = api.check(folder, **settings)
    assert report.diagnostics
    assert not report.errors
    return [each.fix for each in report.diagnostics], settings


def open_claims(fix):
    return [each.text for each in fix.rests_on if each.kind == "open"]


@pytest.mark.parametrize("name", WRITTEN)
def test_a_fix_without_an_open_assumption_changes_nothing(name, tmp_path, runner_for):
    fixes, settings = fixes_of(name, WRITTEN[name], tmp_path)
    assert all(fixes)
    assert [claim for fix in fixes for claim in open_claims(fix)] == []
    before = runner_for("1.9").run(tmp_path)
    assert before.status == 0, before.errors
    assert api.fix(tmp_path, unsafe_fixes=True, **settings).fixed
    assert difference(before, runner_for("1.9").run(tmp_path)) is None


@pytest.mark.parametrize("name", HELD_BACK)
def test_what_no_run_settles_stays_open(name, tmp_path):
    fixes, _ = fixes_of(name, HELD_BACK[name], tmp_path)
    assert all(fix and open_claims(fix) for fix in fixes)


@pytest.mark.parametrize("name", NOT_FIXED)
def test_what_cannot_work_gets_no_fix(name, tmp_path):
    fixes, _ = fixes_of(name, NOT_FIXED[name], tmp_path)
    assert not any(fixes)


def test_a_kept_net_is_reused(tmp_path, runner_for):
    source = LOAD + RUN + 'publish("a")\ntime.sleep(0.06)\nprint([predict(row) for row in ROWS])\n'
    _, settings = fixes_of("MX501", source, tmp_path)
    api.fix(tmp_path, unsafe_fixes=True, **settings)
    script = tmp_path / "main.py"
    script.write_text(script.read_text() + "print(build().name)\n")
    # Gluon numbers its containers: one was published, one loaded, and this is the third.
    assert runner_for("1.9").run(tmp_path).printed.endswith("hybridsequential2\n")
