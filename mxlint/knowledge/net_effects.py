"""What using a net or its parameters means for a cached graph. What is not listed is unknown."""

from __future__ import annotations

from typing import Literal, TypeAlias

from mxlint.knowledge.rows import words

NetEffect: TypeAlias = Literal[
    "none",  # a graph does not notice it
    "part",  # gives one of the net's child blocks
    "parameters",  # gives a collection of its parameters
    "parameter",  # gives one parameter
    "reads values",  # reads parameters, and may miss a static graph's last BatchNorm update
    "new gradients",  # gives the parameters new gradient arrays
    "new dtype",  # casts the parameters; a graph that is already built keeps the old dtype
    "new device",  # moves the parameters; on 2.0 this fails once the graph has run
    "new structure",  # changes which layers or parameters a graph should have
    "switch",  # turns graphs on or off
    "copy",  # copies or pickles the net
    "hook",
    "summary",
    "name",  # shows the name or class of a block
]


def _table(*groups: tuple[NetEffect, str]) -> dict[str, NetEffect]:
    return {name: effect for effect, names in groups for name in words(names)}


MEMBERS: dict[str, dict[str, NetEffect]] = {
    "block": _table(
        ("none", "__init__ name_scope initialize load_parameters load_params load_dict zero_grad"),
        ("none", "begin_state state_info"),
        ("parameters", "collect_params params"),
        ("parameter", "weight bias gamma beta running_mean running_var"),
        ("reads values", "save_parameters save_params export"),
        ("new gradients", "setattr"),
        ("new dtype", "cast"),
        ("new device", "reset_ctx reset_device"),
        ("new structure", "add register_child share_parameters"),
        ("switch", "hybridize"),
        ("hook", "register_forward_hook register_forward_pre_hook"),
        ("summary", "summary"),
        ("name", "name prefix __class__"),
    ),
    "parameters": _table(
        ("none", "initialize load load_dict zero_grad keys list_ctx prefix"),
        ("parameter", "get get_constant"),
        ("reads values", "save"),
        ("new gradients", "setattr"),
        ("new device", "reset_ctx"),
    ),
    "parameter": _table(
        ("none", "initialize set_data zero_grad grad list_grad list_ctx list_device"),
        ("none", "name shape dtype init grad_req lr_mult wd_mult"),
        ("reads values", "data list_data"),
        ("new dtype", "cast"),
        ("new device", "reset_ctx reset_device"),
    ),
}
"""The effect of calling each method, or reading each attribute, by the kind of object."""

ZOO_MEMBERS = _table(
    ("none", "classes num_class num_classes nclass crop_size base_size aux scale"),
    ("none", "predict demo evaluate _target_generator"),
    ("new structure", "set_nms reset_class"),
)
"""The effects of the methods and attributes that only GluonCV's nets have."""

PARAMETER_STORES = _table(("none", "lr_mult wd_mult init"), ("new gradients", "grad_req"))
RENEWING_OPTIONS = {"force_reinit": 3, "cast_dtype": 4}
"""Options of `initialize` and the loading methods that make new arrays, with their positions."""

PARAMETER_TAKERS = _table(
    ("none", "mxnet.gluon.Trainer horovod.mxnet.DistributedTrainer builtins.len"),
    ("none", "gluonnlp.utils.clip_grad_global_norm"),
    ("none", "horovod.mxnet.broadcast_parameters builtins.list builtins.sorted builtins.set"),
)
"""Library calls that are given a net's parameters, and at most update their values in place."""
COPIERS = words("""
    copy.deepcopy copy.copy pickle.dump pickle.dumps cPickle.dump cPickle.dumps cloudpickle.dump
    cloudpickle.dumps dill.dump dill.dumps joblib.dump pandas.to_pickle
""")
"""Functions that copy or pickle an object. They fail on a hybridized net that has run."""
NET_TAKERS = _table(
    ("copy", "gluoncv.data.transforms.presets.yolo.YOLO3DefaultTrainTransform"),
    ("new structure", "gluoncv.nn.dropblock.DropBlockScheduler"),
    (
        "switch",
        "mxnet.contrib.quantization.quantize_net mxnet.contrib.quantization.quantize_net_v2",
    ),
)
"""The effect of passing a net to each of these library helpers."""
THREAD_IDENTITIES = words("threading.current_thread threading.get_ident")
"""Calls that tell threads apart. A graph breaks if two threads make its first call at once."""
CONTROL_FLOW = words("""
    mxnet.nd.contrib.while_loop mxnet.nd.contrib.cond mxnet.npx.while_loop mxnet.npx.cond
""")
"""Operators whose output shapes depend on the functions that they are given."""
PLAIN_ITERATORS = words("mxnet.io.NDArrayIter mxnet.image.ImageIter")
"""Iterators whose batches are in ordinary memory. MXNet's C++ iterators use pinned memory."""
PINNING_ITERATORS = words("mxnet.io.ImageRecordIter")

INPUT_SIZES = {
    "Dense": "in_units",
    **dict.fromkeys(("RNN", "LSTM", "GRU", "RNNCell", "LSTMCell", "GRUCell"), "input_size"),
    **dict.fromkeys(("BatchNorm", "LayerNorm", "InstanceNorm"), "in_channels"),
    **{f"Conv{n}D{kind}": "in_channels" for n in "123" for kind in ("", "Transpose")},
}
"""Each layer's argument for its input size. Without it, weights are made at the first call."""
FINITE_SLOPES = words("""
    + - * Activation add broadcast_add broadcast_mul broadcast_sub concat data expand_dims flatten
    max mean relu reshape sigmoid slice slice_axis softmax split squeeze stack sum tanh transpose
""")
"""Operators whose gradient is finite wherever their input is."""

LAYERS_WITH_PARAMETERS = (*INPUT_SIZES, "Embedding", "PReLU")
