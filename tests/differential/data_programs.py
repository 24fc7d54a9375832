"""Programs for the unsafe fixes of MX3xx and MX4xx: a skeleton for each rule, and its variations.

A variation names the slots that it fills otherwise. Its first line holds its name, and:

- `open` if the fix must have an open assumption, or must not be offered. Nothing is run then.
- `v2` if it is for MXNet 2.
- `guarded` if it takes the other branch of a guard even without options.
- `fails` if the original ends in an error. The fixed program must have printed the same by then.

The slot `argv` holds options for a second run, which the fix has not seen.
"""

from pieces import catalogue, filled

_START = """\
import argparse
import os

import mxnet as mx
import numpy as onp
from mxnet import autograd, gluon
from mxnet import $xp
from mxnet.gluon import nn, rnn

parser = argparse.ArgumentParser()
$options
args = parser.parse_args(open("argv").read().split())
mx.random.seed(1)
onp.random.seed(1)
loss_fn = gluon.loss.L2Loss()
"""
_STEP = """\
with autograd.record():
    loss = $loss
loss.backward()
$before_step
trainer.step(8)"""
_SHOW_WEIGHTS = """\
print([round(float(each.data().asnumpy().sum()), 4) for each in net.collect_params().values()])"""

RULES = {
    "MX301": """
== skeleton
def smoothed(row):
    $work
    return onp.sort(row)
rows = onp.random.rand(40, 4).astype("float32")
dataset = gluon.data.ArrayDataset(rows, onp.arange(40, dtype="float32")).transform_first(smoothed)
loader = gluon.data.DataLoader(dataset, 8, shuffle=True)
net = nn.Dense(1, in_units=4)
net.initialize(mx.init.Normal(1))
net.hybridize()
kept = []
for epoch in range(3):
    $each_epoch
    for x, y in loader:
        print($shown)
@shown
loss_fn(net(x), y).asnumpy()
== plain
== transform_prints open
@work
print(row)
== data_changes_late open
@each_epoch
tidy(rows)
== batches_are_kept open
@shown
kept.append(y)
""",
    "MX304": """
== skeleton
def transform(data, label):
    return $transformed, $label
$setup
rows = onp.random.rand(40, 2, 3).astype("float32")
labels = onp.random.rand(40).astype("float32")
images = $xp.array(rows)
loader = gluon.data.DataLoader($dataset, 16, $sampling)
for epoch in range(3):
    $each_epoch
    for x, y in loader:
        print(x.shape, x.dtype, y.dtype, x.asnumpy()[0], y.asnumpy()[:2])
@dataset
gluon.data.ArrayDataset(images, labels).transform(transform)
@transformed
data.transpose((1, 0)) / 2
@label
label
@sampling
shuffle=True
== transposed
== transposed_2 v2
== no_transform v2
@dataset
gluon.data.ArrayDataset(images, labels)
== labels_may_overflow open
@options
parser.add_argument("--centre", type=int, default=0)
@label
((label - args.centre) / 50).astype("float32")
== labels_cast_first
@options
parser.add_argument("--centre", type=int, default=0)
@dataset
gluon.data.ArrayDataset(images, onp.arange(40, dtype="uint8")).transform(transform)
@label
(label.astype("float32") - args.centre).astype("float32")
@argv
--centre 30
== rest_rolled_over
@sampling
last_batch="rollover"
== data_changes_later
@each_epoch
images[:] = images + epoch
labels[:] = labels[::-1] * 2
== transform_changes_later
@setup
scale = 1.0
@transformed
data * scale
@each_epoch
scale = 2.5
== fields_are_mixed open
@transformed
data * label
== workers_would_see_changes open
@sampling
num_workers=1
@each_epoch
labels[:] = labels * 2
""",
    "MX401": """
== skeleton
net = $layer
net.initialize(mx.init.Uniform(0.5))
def score(count):
    for number in range(count):
        print(net(nd.ones((2, 1, 3)) * number).asnumpy().sum())
score(20)
$finish
@layer
rnn.LSTM(4, input_size=3)
== plain
== direction_is_an_option open
@options
parser.add_argument("--both", action="store_true")
@layer
rnn.LSTM(4, input_size=3, bidirectional=args.both)
== scored_twice
@finish
score(30)
== unseen_code_gets_the_net open
@finish
inspect_weights(net)
""",
    "MX402": """
== skeleton
class Net(gluon.$base):
    def __init__(self):
        super().__init__()
        $cell
        self.out = nn.Dense(1, in_units=$width)

    def $forward:
        $body

net = Net()
net.initialize(mx.init.Uniform(0.5))
$setup
trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
for step in range(20):
    x = $xp.array(onp.random.randn(8, 4, 3), dtype=$dtype)
    $step
print(sorted(net.collect_params()))
net.save_parameters("net.params")
@base
Block
@forward
forward(self, x)
@cell
self.cell = rnn.LSTMCell(5, input_size=3)
@width
5
@dtype
"float32"
@loss
(net(x) - 1) ** 2
@body
outputs, states = self.cell.unroll(4, x, merge_outputs=True)
return self.out(outputs.mean(axis=1) + states[-1])
== lstm
== lstm_2 v2
== gru_with_deferred_shapes guarded
@cell
self.cell = rnn.GRUCell(5)
== graph
@base
HybridBlock
@forward
hybrid_forward(self, F, x)
@setup
net.hybridize(static_alloc=True)
== stack
@cell
self.cell = rnn.SequentialRNNCell()
self.cell.add(rnn.RNNCell(6, input_size=3))
self.cell.add(rnn.LSTMCell(5, input_size=6))
== stack_with_dropout guarded
@cell
self.cell = rnn.SequentialRNNCell()
self.cell.add(rnn.RNNCell(6, "relu", input_size=3))
self.cell.add(rnn.DropoutCell(0.3))
self.cell.add(rnn.GRUCell(5, input_size=6))
== both_ways v2
@cell
self.cell = rnn.BidirectionalCell(rnn.GRUCell(2, input_size=3), rnn.GRUCell(2, input_size=3))
@width
4
@body
outputs, _ = self.cell.unroll(4, x)
return self.out(outputs[0] + outputs[-1])
== stepped v2
@body
states = self.cell.begin_state(batch_size=8)
outputs = []
for t in range(x.shape[1]):
    output, states = self.cell(x[:, t], states)
    outputs.append(output)
return self.out($xp.stack(outputs, axis=1).sum(axis=1))
== no_steps
@options
parser.add_argument("--steps", type=int, default=3)
@argv
--steps 0
@setup
net.cell.collect_params().setattr("grad_req", "null")
@body
states = self.cell.begin_state(batch_size=8)
for t in range(args.steps):
    _, states = self.cell(x[:, t], states)
return self.out(states[0] + 1)
== other_activation
@options
parser.add_argument("--activation", default="tanh")
@argv
--activation softsign
@cell
self.cell = rnn.LSTMCell(5, input_size=3, activation=args.activation)
== hook guarded
@setup
net.cell.register_forward_hook(lambda *given: print("step"))
== second_backward_pass open
@before_step
loss.backward(retain_graph=True)
== position_is_read_afterwards open
@body
states = self.cell.begin_state(batch_size=8)
for t in range(4):
    output, states = self.cell(x[:, t], states)
return self.out(output) / t
""",
    "MX405": """
== skeleton
net = nn.HybridSequential()
net.add(nn.Embedding(40000, 8), nn.Dense(1, in_units=8))
net.initialize(mx.init.Normal(0.1))
$setup
trainer = gluon.Trainer(net.collect_params(), $optimiser)
for step in range(20):
    x = nd.array($indices)
    $step
$show_weights
@optimiser
"sgd", {"learning_rate": 0.5}
@indices
onp.random.randint(0, 50, 8)
@loss
loss_fn(net(x), nd.ones(8))
== plain
== adagrad_in_a_graph
@setup
net.hybridize(static_alloc=True, static_shape=True)
@optimiser
mx.optimizer.AdaGrad(learning_rate=0.1)
== indices_out_of_range
@indices
[1, 2, 3, 4, 5, 6, -1, 39990 + step]
== other_optimiser
@options
parser.add_argument("--optimizer", default="sgd")
@optimiser
args.optimizer
@argv
--optimizer adam
== other_momentum
@options
parser.add_argument("--momentum", type=float, default=0)
@optimiser
"sgd", dict(learning_rate=0.5, momentum=args.momentum)
@argv
--momentum 0.9
== options_are_added_later open
@options
parser.add_argument("--decay", action="store_true")
@setup
settings = {"learning_rate": 0.5}
if args.decay:
    settings.update(wd=0.1)
@optimiser
"sgd", settings
== option_is_overridden open
@options
parser.add_argument("--optimizer", default="sgd")
@setup
vars(args).update(read_settings())
@optimiser
args.optimizer
== optimiser_is_changed_late open
@before_step
if step == 15:
    trainer.optimizer.wd = 0.1
== second_trainer open
@before_step
if step == 15:
    trainer = gluon.Trainer(net.collect_params(), "adam")
== states_are_loaded open
@before_step
if os.path.exists("old.states"):
    trainer.load_states("old.states")
== gradients_are_clipped open
@before_step
gluon.utils.clip_global_norm([each.grad() for each in net.collect_params().values()], 1)
""",
    "MX406": """
== skeleton
net = nn.HybridSequential()
body = nn.Dense(4, activation="tanh", in_units=4)
net.add(body, nn.Dense(1, in_units=4))
net.initialize(mx.init.Normal(0.5))
$freeze
trainer = gluon.Trainer(net.collect_params(), $optimiser)
for step in range(20):
    x = nd.random.normal(shape=(8, 4))
    $step
$show_weights
$finish
@loss
loss_fn(net(x), nd.ones(8))
@optimiser
"sgd", {"momentum": 0.9, "wd": 0.1}
@freeze
body.collect_params().setattr("lr_mult", 0)
== plain
== an_option_may_freeze_every_layer open
@options
parser.add_argument("--freeze", type=int, default=1)
@freeze
for layer in net[: args.freeze]:
    layer.collect_params().setattr("lr_mult", 0)
== optimiser_is_an_option open
@options
parser.add_argument("--optimiser", default="sgd")
@optimiser
args.optimiser
== optimiser_ties_the_parameters open
@optimiser
"nadam"
== states_are_saved open
@finish
trainer.save_states("trainer.states")
== unseen_code_may_thaw open
@before_step
schedule(net, step)
""",
    "MX407": """
== skeleton
$definitions
net = $net
net.initialize(mx.init.Normal(1))
samples = []
for number in range(300):
    samples.append($sample)
$setup
for number, sample in enumerate($samples):
    $prepare
    $run
    print(number, "%.3f" % scores[0, 0])
    $use
print(number, row)
@net
nn.Dense(2, in_units=4)
@sample
onp.random.randn(4).round(2).tolist()
@samples
samples
@run
scores = net($xp.array([row])).asnumpy()
@prepare
row = sample + [0] * (4 - len(sample))
== plain
== plain_2 v2
== axis_is_an_option
@options
parser.add_argument("--axis", type=int, default=-1)
@argv
--axis 0
@run
scores = nd.softmax(net(nd.array([row]))[0], axis=args.axis).asnumpy()[None]
== one_sample_is_longer guarded
@definitions
class Largest(gluon.Block):
    def forward(self, x):
        return x.max(axis=1, keepdims=True)
@net
Largest()
@sample
[float(number)] * (9 if number == 130 else 3)
== late_sample_is_bad fails guarded
@sample
[1.0, 2.0, "broken" if number == 130 else number]
== late_sample_cannot_be_read fails
@definitions
def parsed(lines):
    for line in lines:
        yield [1.0, 2.0, 1 / (130 - line[0])]
@sample
[number]
@samples
parsed(samples)
== late_result_is_bad fails
@use
assert number != 130
== option_mixes_the_rows open
@options
parser.add_argument("--centre", action="store_true")
@argv
--centre
@definitions
class Centred(gluon.Block):
    def forward(self, x):
        return x * 2 - x.mean(axis=0) if args.centre else x
@net
Centred()
== stored_graph open
@definitions
stored = nn.HybridSequential()
stored.add(nn.Dense(8), nn.BatchNorm(), nn.Activation("relu"), nn.Dense(2))
stored.initialize()
stored.hybridize()
stored($xp.ones((1, 4)))
stored.export("model")
@net
gluon.SymbolBlock.imports("model-symbol.json", ["data"], "model-0000.params")
== last_row_of_a_graph_holds_its_peak open
@definitions
data = mx.sym.Variable("data")
@net
gluon.SymbolBlock(mx.sym.broadcast_div(data, data.max()), data)
@sample
[number + 1.0] * 4
== stored_graph_mixes_the_rows open
@options
parser.add_argument("--centre", action="store_true")
@argv
--centre
@definitions
data = mx.sym.Variable("data")
centred = mx.sym.broadcast_sub(data * 2, data.mean(axis=0, keepdims=True))
graph = centred if args.centre else data * 2
graph.save("graph.json")
module = mx.mod.Module(mx.sym.load("graph.json"), label_names=None)
module.bind([("data", (1, 4))], for_training=False)
module.init_params()
os.remove("graph.json")
@run
module.forward(mx.io.DataBatch([nd.array([row])]))
scores = module.get_outputs()[0].asnumpy()
== preparation_prints open
@prepare
row = sample + [0] * (4 - len(sample))
if row[0] > 3:
    print("unusual", number)
    continue
== preparation_changes_the_sample open
@prepare
sample[0] *= 2
row = sample + [0] * (4 - len(sample))
== helper_changes_a_setting open
@definitions
offset = [0]
def padded(sample):
    return sample + [offset[0]] * (4 - len(sample))
def adapt(value):
    offset[0] = value
@prepare
row = padded(sample)
@use
adapt(number)
== helper_reloads_the_net open
@definitions
def refresh(model, number):
    if number == 130:
        model.load_parameters("newer.params")
@use
refresh(net, number)
== progress_is_shown_first open
@prepare
print("scoring", number)
row = sample + [0] * (4 - len(sample))
== vocabulary_grows open
@definitions
from collections import defaultdict
vocabulary = defaultdict(int)
@prepare
row = [vocabulary[each] for each in sample] + [0] * (4 - len(sample))
== later_sample_is_replaced open
@setup
queue = samples
@use
queue[-1] = [number]
== samples_are_added open
@use
if number == 299:
    samples.append(sample)
""",
    "MX408": """
== skeleton
$definitions
def build(units):
    block = nn.HybridSequential()
    block.add(nn.Dense(4, in_units=4), $middle, nn.Dense(units, in_units=4))
    block.initialize(mx.init.Normal(0.5))
    return block
net, teacher = build(4), build(4)
trainer = gluon.Trainer($trained, "sgd", {"learning_rate": 0.1})
for step in range(20):
    x = $xp.array(onp.random.randn(8, 4), dtype="float32")
    $step
$show_weights
$finish
@middle
nn.Activation("tanh")
@trained
net.collect_params()
@loss
loss_fn(net(x), teacher(x))
== teacher
== teacher_2 v2
== head
@trained
net[2].collect_params()
@loss
loss_fn(net(x), x)
== trained_output_comes_back
@options
parser.add_argument("--rounds", type=int, default=1)
@argv
--rounds 3
@definitions
def repeated(x):
    for _ in range(args.rounds):
        x = net(teacher(x))
    return x
@loss
loss_fn(repeated(x), x)
== running_statistics open
@middle
nn.BatchNorm()
== option_chooses_the_layers open
@options
parser.add_argument("--first", type=int, default=2)
@trained
net[args.first:].collect_params()
@loss
loss_fn(net(x), x)
== option_skips_the_trained_net open
@options
parser.add_argument("--dry", action="store_true")
@loss
loss_fn(x if args.dry else net(x), teacher(x))
== gradient_of_an_array open
@finish
print(teacher[0].weight.data().grad)
== unseen_code open
@finish
teacher.apply(inspect_gradients)
""",
    "MX409": """
== skeleton
$definitions
rows = onp.random.randn(24, 4).astype("float32")
labels = onp.random.randn(24).astype("float32")
body, head = nn.Dense(5, activation="tanh", in_units=4), nn.Dense(1, in_units=5)
net = nn.Sequential()
net.add(body, nn.Dropout(0.2), head)
net.initialize(mx.init.Normal(0.5))
trainer = gluon.Trainer(head.collect_params(), "sgd", {"learning_rate": 0.1})
loader = gluon.data.DataLoader($dataset, 8, shuffle=True)
for epoch in range(6):
    $each_epoch
    for x, y in loader:
        $step
    print("%.4f" % loss.asnumpy().sum())
$show_weights
@dataset
gluon.data.ArrayDataset(rows, labels)
@loss
loss_fn(net(x), y)
== plain
== plain_2 v2
== labels_change_late
@each_epoch
if epoch == 4:
    labels[:] = 1
== data_change_late v2
@definitions
def clean(table):
    table[:4] = 0
@each_epoch
if epoch == 4:
    clean(rows)
== transform_changes
@definitions
strength = 1
def scaled(row):
    return row * strength
@dataset
gluon.data.ArrayDataset(rows, labels).transform_first(scaled)
@each_epoch
strength = 1 + epoch // 4
== files_change_late
@definitions
class Stored(gluon.data.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        return onp.load("rows.npy")[index], onp.float32(index % 2)
@dataset
Stored()
@each_epoch
if epoch in (0, 4):
    onp.save("rows.npy", rows + epoch)
== labels_are_replaced_in_the_loader
@each_epoch
if epoch == 4:
    loader._dataset._data[1] = labels * 0
== net_is_replaced open
@each_epoch
if epoch == 4:
    net = head
== weights_change_late open
@each_epoch
if epoch == 4:
    body.weight.data()[:] *= 0.5
== unseen_code_gets_the_net open
@each_epoch
net.apply(prune)
""",
}


def variations():
    """Each rule's code with one variation, and the text of that program."""
    for code, text in RULES.items():
        skeleton, *pieces = catalogue(text)
        for piece in pieces:
            yield code, piece, _program(skeleton.sections, piece)


class _Words(dict):
    def __missing__(self, slot):
        return ""


def _program(skeleton, piece):
    shared = {"step": _STEP, "show_weights": _SHOW_WEIGHTS}
    words = _Words(
        shared | skeleton | piece.sections, xp="np" if "v2" in piece.conditions else "nd"
    )
    return filled(_START + skeleton["code"], words) + "\n"
