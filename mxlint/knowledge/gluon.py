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


def is_hybrid(name: str) -> bool | None:
    """Whether a library's block is hybrid in every version. Without a row, it is a guess."""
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
