"""One model of MXNet and the libraries around it. A missing row means that nothing is known."""

from __future__ import annotations

from mxlint.knowledge.arrays import (
    ARRAY_NAMESPACES,
    ARRAY_PROPERTIES,
    EXPLICIT_SYNCS,
    MORE_OUTPUTS,
    MOVES,
    NEVER_FROM_OPERATORS,
    NOT_ARRAYS,
    NUMPY_STYLE_SYNCS,
    SHARES_HOST_MEMORY,
    gives_array,
    is_random,
)
from mxlint.knowledge.gluon import CONTAINERS, FUSED_RNNS, MAY_HYBRIDIZE, NET_PARTS, is_hybrid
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
    SYMBOL_BLOCK,
    F,
    canonical,
    exports,
)
from mxlint.knowledge.python import (
    CACHING_DECORATORS,
    CLOCKS,
    EXITS,
    HARMLESS_DECORATORS,
    LOG_METHODS,
    WAITS_FOR_USER,
    is_host_random,
)
from mxlint.knowledge.rows import BOTH, NEITHER, Layer, Row, Versions, words
from mxlint.knowledge.symbolic import BINDS, MODULE_RUNS

__all__ = [
    "ARRAY_NAMESPACES",
    "ARRAY_PROPERTIES",
    "BINDS",
    "BLOCK",
    "BOTH",
    "CACHING_DECORATORS",
    "CLOCKS",
    "CONTAINERS",
    "DATA_LOADER",
    "EXITS",
    "EXPLICIT_SYNCS",
    "FUSED_RNNS",
    "HARMLESS_DECORATORS",
    "HYBRID_BLOCK",
    "LIBRARIES",
    "LOG_METHODS",
    "MAY_HYBRIDIZE",
    "MODULE_RUNS",
    "MORE_OUTPUTS",
    "MOVES",
    "NEITHER",
    "NET_PARTS",
    "NEVER_FROM_OPERATORS",
    "NOT_ARRAYS",
    "NUMPY_STYLE_SYNCS",
    "OTHER_ARRAY_LIBRARIES",
    "RECORD",
    "SEQUENTIAL",
    "SHARES_HOST_MEMORY",
    "SYMBOL_BLOCK",
    "WAITS_FOR_USER",
    "F",
    "Layer",
    "Row",
    "Versions",
    "canonical",
    "exports",
    "function",
    "gives_array",
    "is_host_random",
    "is_hybrid",
    "is_random",
    "kind_of",
    "layer",
    "method",
    "only_in",
    "words",
]
