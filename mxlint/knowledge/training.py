"""Optimisers, recurrent cells, and what the model zoo's nets do while they are trained."""

from __future__ import annotations

import re

from mxlint.knowledge.loading import LOADS_BLOCK
from mxlint.knowledge.lookup import layer
from mxlint.knowledge.rows import words

SPARSE_OPTIMISERS = words("sgd adagrad adam ftrl")
"""Optimisers that, given a sparse gradient, update only the rows that it has."""
INDEPENDENT_OPTIMISERS = words("sgd nag adam adagrad rmsprop")
"""Optimisers that update each parameter by itself, and never change one whose `lr_mult` is 0.

Left out: AdaDelta has no learning rate, and Nadam's schedule advances with every parameter.
"""
STATELESS_ON_ZERO_GRADIENT = words("sgd adagrad")
"""Optimisers that leave a row with gradient 0 unchanged, if momentum and weight decay are off."""
NEUTRAL_OPTIMISER_OPTIONS = words("""
    learning_rate lr_scheduler rescale_grad clip_gradient begin_num_update eps lazy_update
""")
"""Optimiser options that have no effect on a row whose gradient is 0."""
MOVING_OPTIMISER_OPTIONS = ("momentum", "wd")
"""Optimiser options that, unless they are 0, change a row even when its gradient is 0."""
LOCAL_KVSTORES = (None, "local", "device")
TRAINER = "mxnet.gluon.Trainer"
PLAIN_TRAINER_MEMBERS = words("""
    step update allreduce_grads learning_rate set_learning_rate save_states
""")
PLAIN_MODULE_METHODS = words("""
    bind init_params set_params get_params load_params save_params save_checkpoint init_optimizer
    forward backward forward_backward update update_metric get_outputs fit score predict
    iter_predict
""")
GRADIENT_MEMBERS = words("grad list_grad grad_req attach_grad")
GRADIENT_TAKERS = words("""
    gluonnlp.utils.clip_grad_global_norm horovod.mxnet.DistributedTrainer
""")
GIVE_WEIGHTS = words("data list_data row_sparse_data")
STATISTICS_OPERATORS = words("BatchNorm batch_norm SyncBatchNorm")
STOP_GRADIENT = words("detach BlockGrad stop_gradient")
TAKE_GRADIENTS = words("backward forward_backward grad Trainer")
LOADS = LOADS_BLOCK | {"load"}
CHANGE_BLOCKS = LOADS | words("""
    initialize set_data cast reset_ctx reset_device add register_child share_parameters
    builtins.setattr
""")
GRAPH_LOADS = words("""
    mxnet.model.load_checkpoint mxnet.mod.Module.load mxnet.sym.load mxnet.sym.load_json
""")
LABELLED_OUTPUTS = words("""
    SoftmaxOutput Softmax LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput
    SVMOutput
""")
"""Symbols that add an input for labels to their graph."""

FUSED_LAYERS = {"RNNCell": "RNN", "LSTMCell": "LSTM", "GRUCell": "GRU"}
RNN_OPERATORS = words("RNN rnn")
JOINS_RNN_WEIGHTS = "_rnn_param_concat"
UNROLL_PARAMETERS = ("length", "inputs", "begin_state", "layout", "merge_outputs")
UNUSUAL_BACKWARD_OPTIONS = words("retain_graph create_graph train_mode")
"""Options of `backward` that a fused RNN cannot honour: it goes backward once, in training mode."""
SUIT_JOINED_WEIGHTS = words("""
    __init__ name_scope hybridize begin_state state_info save_parameters
""")
"""Methods of an RNN layer that still work once its weights are joined into one array."""
CELL_STACKS = words("SequentialRNNCell HybridSequentialRNNCell")
_ZOO_RNNS = re.compile(r"(standard|awd)_lstm_lm_\w+|StandardRNN|AWDRNN")
_WHOLE_NETS = re.compile(r"model_zoo|model_provider|gluonnlp\.model|SymbolBlock")
_ZOO_TAILS = ((r"squeezenet1[._][01]", 1), (r"alexnet|vgg\d+", 3))

GIVE_FIRST_WEIGHTS = LOADS | {"initialize"}
WRITE_WEIGHTS = GIVE_FIRST_WEIGHTS | {"set_data"}
STEPS = words("step update")
BACKWARD_PASSES = words("backward forward_backward")
TRAINING_METHODS = STEPS | BACKWARD_PASSES
CHECK_GRADIENTS = ("clip_grad_global_norm", "scale_loss")
"""Functions that wait in every step to test whether the gradients are finite."""
UNUSUAL_RNN_OPTIONS = ("projection_size", "state_clip_min", "state_clip_max", "use_sequence_length")
RATE_MULTIPLIERS = ("lr_mult", "__lr_mult__")
INFERENCE_SCOPES = words("mxnet.autograd.predict_mode mxnet.autograd.pause")
FREEZING_MEMBERS = words("lr_mult setattr grad_req")
NEVER_RECORD = ("builtins.open", "tqdm.", "mxnet.autograd.pause", "mxnet.cpu", "mxnet.gpu")
"""Prefixes of the context managers that are known not to start autograd's recording."""


def has_weights(block: str) -> bool:
    """Whether a library's layer or net has weights. BatchNorm's few do not count."""
    found = layer(block)
    is_layer = found is not None and any("weight_init" in each for each in found.parameters)
    return is_layer or bool(_WHOLE_NETS.search(block))


def may_keep_statistics(block: str) -> bool:
    """Whether a library's layer or net may be, or hold, a BatchNorm."""
    found = layer(block)
    if _WHOLE_NETS.search(block):
        return random_tail(block.rpartition(".")[2]) is None
    return found is not None and found.has_running_statistics


def names_loss(block: str) -> bool:
    return ".loss." in block or block.endswith(("Loss", "Losses", "Criterion"))


def names_kind_of_parameter(text: str) -> bool:
    """Whether the text in `if "bias" in name` picks a kind of parameter, rather than a layer."""
    return bool(re.search("weight|bias|gamma|beta|running|moving|null|write|norm|bn", text))


def has_fused_rnn(model: str) -> bool:
    return bool(_ZOO_RNNS.fullmatch(model))


def random_tail(model: str) -> int | None:
    """How many layers of a zoo model's `features` remain from its first Dropout on: 3 for VGG.

    None if earlier layers may depend on the batch in training, as BatchNorm does.
    """
    return next((count for name, count in _ZOO_TAILS if re.fullmatch(name, model)), None)
