"""The symbolic API of MXNet 1.x: Symbol, Executor and Module."""

from __future__ import annotations

from mxlint.knowledge.rows import words

BINDS = words("bind simple_bind _bind _simple_bind")
"""Methods of a Symbol that give an executor."""
MODULE_RUNS = words("forward forward_backward predict iter_predict score fit")
"""Methods of a Module or an executor that run its net."""

WHOLE_PASSES = ("fit", "score")
"""Methods of a Module that go over a whole data set in one call."""
RUNS_OVER_ITERATOR = (*WHOLE_PASSES, "predict")
STARTS_OPTIMISER = words("fit init_optimizer")
READS_MODULE = ("update_metric", "get_outputs")
SYMBOLS_WITH_DTYPE = [f"mxnet.sym.{name}" for name in ("Cast", "cast", "Variable", "var")]
HEAVY_SYMBOLS = [f"mxnet.sym.{name}" for name in ("FullyConnected", "Convolution")]
