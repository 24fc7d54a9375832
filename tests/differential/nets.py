"""Generated nets: a stem that turns the input into six features, a body, and one or two heads."""

import re
from typing import NamedTuple

from pieces import catalogue, indented, joined

# Each line of `code` is a layer. `<...>` is left out where shapes are inferred at the first call.
STEMS = catalogue("""
== table
nn.Dense(6, activation="tanh"<, in_units=4>)
@data
rows = rng.randn($count, 4)
== wide_table
nn.Dense(12, activation="tanh"<, in_units=8>)
nn.Dense(6<, in_units=12>)
@data
rows = rng.randn($count, 8)
== normalised_table +norm
nn.Dense(6, use_bias=False<, in_units=4>)
nn.BatchNorm(<in_channels=6>)
@data
rows = rng.randn($count, 4) + 2
== images +norm
nn.Conv2D(6, 5, use_bias=False<, in_channels=3>)
nn.BatchNorm(<in_channels=6>)
nn.Activation("tanh")
nn.GlobalAvgPool2D()
nn.Flatten()
@data
rows = rng.randn($count, 3, 20, 20) + 2
== sequences +recurrent
gluon.rnn.$rnn(4, layout="NTC"<, input_size=3>)
nn.Dense(6<, in_units=20>)
@data
rows = rng.randn($count, 5, 3)
== tokens +tokens
nn.Embedding(10, 3)
nn.Dense(6, activation="tanh"<, in_units=15>)
@data
rows = rng.randint(0, 10, ($count, 5))
""")
MIDDLE_LAYERS = [
    'nn.Dense(6, activation="tanh"<, in_units=6>)',
    'nn.Dense(6, activation="sigmoid"<, in_units=6>)',
    'nn.Activation("softrelu")',
    "nn.LayerNorm(<in_channels=6>)",
    "nn.Dropout(0.2)",
]

# Statements of a forward method. Each maps `h`, of shape (batch, 6), to the same shape.
# `eager` says that the original never traces the method; `plain`, that its class is a Block.
STATEMENTS = catalogue("""
== activation
h = $op.tanh(self.mix(h))
== residual
h = h + self.mix(h)
== gate
h = h * $nn_op.sigmoid(self.mix(h))
== scaled
h = (h * 0.5 - 1) ** 2 / 4
== repeated
for _ in range(2):
    h = h + self.mix(h) * 0.1
== flag
if self.residual:
    h = h + $op.sin(h)
@init
self.residual = True
== attribute +scale
h = h * self.scale
@init
self.scale = 0.8
== reshaped
h = h.reshape((-1, 2, 3)).reshape((-1, 6))
== halves nd
a, b = $op.split(h, num_outputs=2, axis=1)
h = $op.concat(b, a * b, dim=1)
== clipped
h = $op.clip(h, -2, 2)
== own_parameter plain
h = h * (1 + self.gain.data())
@init
self.gain = $parameter("gain", shape=(1, 6))
== centred risky eager
h = h - h.mean(axis=1, keepdims=True)
== normalised risky eager
h = h / ($op.abs(h).sum(axis=0) + 1)
== batch_size risky eager
h = h * 4 / h.shape[0]
== length risky eager
h = h * 4 / len(h)
== flattened risky eager
h = h.reshape((h.shape[0], -1))
== first_row risky eager
h = h + h[0] * 0.5
== last_column risky eager
h = h * h[:, -1:]
== column_reshape risky eager
h = h + h.sum(axis=1).reshape(-1, 1) * 0.1
== transposed risky eager
h = h.T.T * 0.5
== detached risky eager
h = h + h.detach() * 0.5
== branch_on_value risky eager
if h.mean() > 0:
    h = h * 0.5
== read_value risky eager
h = h / (1 + $op.abs(h).max().$item())
== python_random risky eager
if random.random() < 0.5:
    h = h + self.mix(h)
== numpy_random risky eager
h = h * $onp.random.uniform(0.5, 1.0)
== device_noise risky eager
h = h + 0.1 * $xp.random.normal(0, 1, (1, 6))
== training_mode risky eager
h = h * (0.5 if autograd.is_training() else 1.0)
== paused risky eager
with autograd.pause():
    offset = self.mix(h)
h = h + offset
== type_test risky eager
if isinstance(h, mx.nd.NDArray):
    h = h * 0.5
== stored risky eager +stored
self.features = h
== counter risky eager +counted
self.calls += 1
@init
self.calls = 0
== constant_array risky eager
h = h * $xp.array([[1, 0.5, 1, 0.5, 1, 0.5]])
== array_attribute risky eager
h = h * self.mask
@init
self.mask = $xp.ones((1, 6)) * 0.5
== keywords risky eager nd
h = nd.maximum(lhs=h, rhs=-0.5)
== positional_context risky eager nd
h = h + nd.ones((1, 6), mx.cpu())
== array_only_function risky eager nd
h = nd.multiply(h, nd.greater(h, -5))
== numpy_fallback risky eager np !training
h = h - np.nanmax(h, axis=1, keepdims=True)
== in_place risky eager !training
h += 0.5
== unused_layer risky eager !training
h = h * 0.5
@init
self.spare = nn.Dense(3, in_units=6)
== property_of_counter risky eager
h = h * 0.9 ** len(self.history)
self.history.append(1)
@init
self.history = []
== nested_function
def squash(value):
    return $op.tanh(value) * 2

h = squash(h)
== stored_function
h = self.transform(h)
@init
self.transform = lambda value: value * 0.5 + 0.1
== stored_function_with_shape risky eager
h = self.rescale(h)
@init
self.rescale = lambda value: value * 4 / value.shape[0]
== printed_shape risky eager
print(h.ndim)
== guarded_read risky eager
try:
    h = h * 4 / h.shape[0]
except Exception:
    pass
== asserted_shape risky eager
assert h.shape[1] == 6
== rows_in_python risky eager !training
h = h + sum(row for row in h) * 0.1
""")

HYBRIDIZE_CALLS = catalogue("""
== default
net.hybridize()
== active
net.hybridize(True)
== static_alloc
net.hybridize(static_alloc=True)
== static +static
net.hybridize(static_alloc=True, static_shape=True)
== misspelt v1
net.hybridize(static_allocate=True, static_shapes=True)
""")


class Net(NamedTuple):
    data: str
    """Makes `rows`, a NumPy array of inputs."""
    definitions: str
    build: str
    """Makes and initialises `net`."""
    words: dict[str, str]


def draw_net(choose):
    rng, traits = choose.rng, choose.traits
    stem = choose.pick(STEMS)
    is_hybrid = choose.chance(0.6)
    traits |= {"hybrid"} if is_hybrid else {"plain"}
    # With NumPy-style arrays, a hybridized recurrent layer needs explicit states.
    if not {"np", "recurrent"} <= traits and choose.chance(0.45 if is_hybrid else 0.1):
        traits.add("hybridized")
    traits |= set() if {"hybrid", "hybridized"} <= traits else {"eager"}
    layers = stem.sections["code"].split("\n") + rng.sample(MIDDLE_LAYERS, rng.randint(1, 2))
    shape = _subclass_net if choose.chance(0.45) else _sequential_net
    definitions, build, words = shape(choose, layers)
    start = ["net.initialize($init)"]
    if "hybridized" in traits:
        start.insert(choose.chance(0.8), choose.pick(HYBRIDIZE_CALLS).sections["code"])
    words |= {
        "rnn": rng.choice(["LSTM", "GRU", "RNN"]),
        "Sequential": "nn.HybridSequential" if is_hybrid else "nn.Sequential",
        "init": "mx.init.Uniform(0.4)" if "recurrent" in traits else "mx.init.Xavier()",
        "out": "[0]" if "heads" in traits else "",
    }
    shapes = "" if choose.chance(0.3) else r"\1"
    definitions, build = (
        re.sub(r"<((?:, )?in\w+=\d+)>", shapes, text) for text in (definitions, build)
    )
    return Net(stem.sections["data"], definitions, joined(build, *start), words)


def _container(choose, name, layers):
    adds = [f"{name}.add({layer})" for layer in layers]
    if len(layers) < 4 and choose.chance(0.3):
        adds = [f"{name}.add({', '.join(layers)})"]
    if "v1" in choose.traits and choose.chance(0.3):
        adds = [f"with {name}.name_scope():", *map(indented, adds)]
    return joined(f"{name} = $Sequential()", *adds)


def _sequential_net(choose, layers):
    choose.traits.add("sequential")
    definitions, words = "", {"first": "net[0]", "norm": "net[1]"}
    if choose.chance(0.3):
        definitions = _block_class(choose, "Mixer", "", "h = self.mix(x)", "return h")
        words["block"] = f"net[{len(layers)}]"
        layers = [*layers, "Mixer()"]
    elif choose.chance(0.25):
        choose.traits.add("staged")
        body = _container(choose, "block", [MIDDLE_LAYERS[0], 'nn.Activation("tanh")'])
        definitions = f"def stage():\n{indented(body)}\n    return block"
        words["stage"] = f"net[{len(layers)}]"
        layers = [*layers, "stage()", "stage()"]
    return definitions, _container(choose, "net", [*layers, "nn.Dense(1<, in_units=6>)"]), words


def _subclass_net(choose, layers):
    if choose.chance(0.5):
        members, start = _container(choose, "self.body", layers), "h = self.body(x)"
        words = {"first": "net.body[0]", "norm": "net.body[1]"}
    else:
        members = joined(*(f"self.layer{i} = {layer}" for i, layer in enumerate(layers)))
        calls = (f"h = self.layer{i}({'h' if i else 'x'})" for i in range(len(layers)))
        start, words = joined(*calls), {"first": "net.layer0", "norm": "net.layer1"}
    members += "\nself.output = nn.Dense(1<, in_units=6>)"
    end = "return self.output(h)"
    if choose.chance(0.3):
        choose.traits.add("heads")
        members += "\nself.value = nn.Dense(1<, in_units=6>)"
        end += ", self.value(h)"
    return _block_class(choose, "Net", members, start, end), "net = Net()", words | {"block": "net"}


def _block_class(choose, name, members, start, end):
    statements = [choose.pick(STATEMENTS) for _ in range(choose.rng.randint(1, 2))]
    members = joined(members, "self.mix = nn.Dense(6<, in_units=6>)")
    if "v1" in choose.traits and choose.chance(0.4):
        members = f"with self.name_scope():\n{indented(members)}"
    members = joined(members, *dict.fromkeys(each.sections.get("init") for each in statements))
    has_f = {"v1", "hybrid"} <= choose.traits
    body = joined(*(each.sections["code"] for each in statements))
    if "self.mix(" not in start:
        start += "\nh = $op.tanh(self.mix(h))"
    helper = ""
    if body and choose.chance(0.25):
        arguments = "F, h" if has_f else "h"
        helper = f"def refine(self, {arguments}):\n{indented(body)}\n    return h"
        body = f"h = self.refine({arguments})"
    methods = joined(
        "def __init__(self, **kwargs):\n    super().__init__(**kwargs)\n" + indented(members),
        helper,
        ("def hybrid_forward(self, F, x):\n" if has_f else "def forward(self, x):\n")
        + indented(joined(start, body, end)),
        gap="\n\n",
    )
    base = "nn.HybridBlock" if "hybrid" in choose.traits else "nn.Block"
    text = f"class {name}({base}):\n{indented(methods)}"
    op, nn_op = ("F.np", "F.npx") if "np" in choose.traits else ("F", "F")
    return text.replace("$op", op).replace("$nn_op", nn_op) if has_f else text
