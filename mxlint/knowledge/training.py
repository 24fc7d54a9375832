"""Optimisers, recurrent cells, and what the model zoo's nets do while they are trained."""

from __future__ import annotations

import re

from mxlint.knowledge.rows import words

SPARSE_OPTIMISERS = words("sgd adagrad adam ftrl")
"""Those that update only the rows of a sparse gradient."""
STATELESS_ON_ZERO_GRADIENT = words("sgd adagrad")
"""Without momentum and weight decay, these leave a row as it is when its gradient is 0."""
STOP_GRADIENT = words("detach BlockGrad stop_gradient")
LOADS = words("load_parameters load_params load_dict load")
LABELLED_OUTPUTS = words("""
    SoftmaxOutput Softmax LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput
    SVMOutput
""")
"""Symbols that add an input for labels to their graph."""

FUSED_LAYERS = {"RNNCell": "RNN", "LSTMCell": "LSTM", "GRUCell": "GRU"}
CELL_STACKS = words("SequentialRNNCell HybridSequentialRNNCell")
_ZOO_RNNS = re.compile(r"(standard|awd)_lstm_lm_\w+|StandardRNN|AWDRNN")
_ZOO_TAILS = ((r"squeezenet1[._][01]", 1), (r"alexnet|vgg\d+", 3))


def has_fused_rnn(model: str) -> bool:
    """Whether GluonNLP's model of this name holds a fused recurrent layer."""
    return bool(_ZOO_RNNS.fullmatch(model))


def random_tail(model: str) -> int | None:
    """How many layers at the end of a vision model's `features` start with its first Dropout.

    None if earlier layers depend on the batch in training, as BatchNorm does, or may do so.
    """
    return next((count for name, count in _ZOO_TAILS if re.fullmatch(name, model)), None)
