"""Blocks, parameters and checkpoints, in Gluon and the model zoos."""

from __future__ import annotations

import re

from mxlint.knowledge.rows import words

_PLAIN_BLOCKS = words("""
    Block Sequential Lambda Concatenate Concurrent SparseEmbedding RecurrentCell SequentialRNNCell
    Compose Rotate RandomRotation RandomResizedCrop CenterCrop RandomApply
    OHEMSampler QuotaSampler NaiveSampler SSDMultiBoxLoss BigRNN RNNCellLayer NMTModel
    Seq2SeqEncoder Seq2SeqDecoder Seq2SeqOneStepDecoder EmbeddingModel
""")
_MAYBE_PLAIN = re.compile(r"gluon(cv|nlp)\..*(Target|Sampler|Scorer|Sparse|Cache|SegEval)\w*")


def is_hybrid(name: str) -> bool | None:
    if name.rpartition(".")[2] in _PLAIN_BLOCKS:
        return False
    return None if _MAYBE_PLAIN.fullmatch(name) else True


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
