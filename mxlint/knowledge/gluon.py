"""Blocks, parameters and checkpoints, in Gluon and the model zoos."""

from __future__ import annotations

import re

from mxlint.knowledge.lookup import layer
from mxlint.knowledge.rows import words

_UNPROBED_PLAIN_BLOCKS = words("""
    Block SparseEmbedding RecurrentCell Compose OHEMSampler QuotaSampler NaiveSampler BigRNN
    RNNCellLayer NMTModel Seq2SeqEncoder Seq2SeqDecoder Seq2SeqOneStepDecoder EmbeddingModel
""")
_MAYBE_PLAIN = re.compile(r"gluon(cv|nlp)\..*(Target|Sampler|Scorer|Sparse|Cache|SegEval)\w*")

STATIC_FLAGS_SINCE = (1, 3)
ADDS_CHILD = words("add register_child")
NEVER_RUN_NET = ("collect_params", "initialize", "hybridize", "save_parameters", "load_parameters")
ALTERS_NET = ADDS_CHILD | words("register_forward_hook register_forward_pre_hook")
FORWARDS = ("forward", "hybrid_forward")
INSPECT_NET = words("summary export save_parameters")
CONVERTED_CLASSES = words("Sequential HybridSequential HybridBlock")
"""The classes that a fix changes when it makes a net hybrid."""
SPECIAL_BLOCK_METHODS = ("__call__", "__setattr__", "__getattr__", "__getattribute__", "hybridize")
OPTIONS_WITHOUT_STRUCTURE = ("ctx", "root", "pretrained", "pretrained_base", "classes", "prefix")
"""Arguments of a model zoo's net that do not change which kinds of layer it has."""
LAYER_PACKAGES = ("mxnet.gluon.nn.", "mxnet.gluon.contrib.nn.", "mxnet.gluon.loss.", "gluoncv.nn.")
DETECTORS = ("ssd", "yolo", "rcnn", "center_net", "centernet")
"""Words by which GluonCV's object detectors are recognised in a model's name."""
_NEVER = (99, 0)
HYBRIDIZE_OPTIONS = {
    **dict.fromkeys(("active", "inline_limit"), ((0, 0), _NEVER)),
    **dict.fromkeys(("forward_bulk_size", "backward_bulk_size"), ((0, 0), _NEVER)),
    **dict.fromkeys(("static_alloc", "static_shape"), (STATIC_FLAGS_SINCE, _NEVER)),
    **dict.fromkeys(("backend", "backend_opts", "clear"), ((1, 7), (2, 0))),
    "partition_if_dynamic": ((2, 0), _NEVER),
}
"""For each option of `hybridize`, the version that added it and the version that removed it."""


def is_hybrid(name: str) -> bool | None:
    """Whether a library's block is hybrid in every version; guessed from its name if not listed."""
    if row := layer(name):
        return row.is_hybrid == row.versions
    if name.rpartition(".")[2] in _UNPROBED_PLAIN_BLOCKS:
        return False
    return None if _MAYBE_PLAIN.fullmatch(name) else True


HYBRID_SEQUENTIAL = "mxnet.gluon.nn.HybridSequential"
CONTAINERS = words("""
    Sequential HybridSequential Concurrent HybridConcurrent Concatenate HybridConcatenate
    SequentialRNNCell HybridSequentialRNNCell Compose HybridCompose
""")
FUSED_RNNS = words("mxnet.gluon.rnn.RNN mxnet.gluon.rnn.LSTM mxnet.gluon.rnn.GRU")
NET_PARTS = words("""
    features output backbone base_network encoder decoder embedding word_embed pooler head stages
    classifier fc
""")
"""Attributes that hold a child in the model zoos' nets."""
MAY_HYBRIDIZE = words("export_block Estimator Parallel quantize_net convert_hybrid_block")
"""Library helpers that may hybridize a net that they are given."""
