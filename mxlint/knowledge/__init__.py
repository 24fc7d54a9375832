"""One model of MXNet and the libraries around it. A missing row means that nothing is known."""

from __future__ import annotations

from mxlint.knowledge.arrays import (
    ARRAY_METHODS,
    ARRAY_PROPERTIES,
    EXPLICIT_SYNCS,
    MOVES,
    NOT_ARRAYS,
    NUMPY_STYLE_SYNCS,
    is_random,
)
from mxlint.knowledge.gluon import CONTAINERS, FUSED_RNNS, NET_PARTS, is_hybrid
from mxlint.knowledge.kinds import kind_of
from mxlint.knowledge.lookup import function, layer, method, only_in
from mxlint.knowledge.names import (
    BLOCK,
    DATA_LOADER,
    HYBRID_BLOCK,
    LIBRARIES,
    OTHER_ARRAY_LIBRARIES,
    RECORD,
    SEQUENTIAL,
    STAR_EXPORTS,
    SYMBOL_BLOCK,
    F,
    canonical,
)
from mxlint.knowledge.python import CLOCKS, EXITS, LOG_METHODS, is_host_random
from mxlint.knowledge.rows import BOTH, NEITHER, Layer, Row, Versions, words

__all__ = [
    "ARRAY_METHODS",
    "ARRAY_PROPERTIES",
    "BLOCK",
    "BOTH",
    "CLOCKS",
    "CONTAINERS",
    "DATA_LOADER",
    "EXITS",
    "EXPLICIT_SYNCS",
    "FUSED_RNNS",
    "HYBRID_BLOCK",
    "LIBRARIES",
    "LOG_METHODS",
    "MOVES",
    "NEITHER",
    "NET_PARTS",
    "NOT_ARRAYS",
    "NUMPY_STYLE_SYNCS",
    "OTHER_ARRAY_LIBRARIES",
    "RECORD",
    "SEQUENTIAL",
    "STAR_EXPORTS",
    "SYMBOL_BLOCK",
    "F",
    "Layer",
    "Row",
    "Versions",
    "canonical",
    "function",
    "is_host_random",
    "is_hybrid",
    "is_random",
    "kind_of",
    "layer",
    "method",
    "only_in",
    "words",
]
