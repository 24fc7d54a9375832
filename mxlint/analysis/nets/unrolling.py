"""MXNet's own recurrent cells and layers."""

from __future__ import annotations

from mxlint.analysis.flow.bindings import function_of
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Value, constant
from mxlint.knowledge.net_effects import FUSED_UNROLL
from mxlint.source import tree


def layout_of(layer: Value) -> object:
    made = layer.origin
    position = 3 if made and made.short_name == "RNN" else 2
    given = made.args.get(position, "layout") if made else None
    return constant(given) if given else "TNC"


def is_stock_cell(value: Value) -> bool:
    return isinstance(value, Block) and not value.cls and value.api.startswith("mxnet.gluon.rnn.")


def is_fused_unroll(program: Program, function: tree.Node | None) -> bool:
    """It is judged as a library's function is, by a run. Its form for `mx.np` reads shapes."""
    is_helper = isinstance(function, tree.FunctionDef) and function.name.startswith(FUSED_UNROLL)
    return is_helper and program.version < (2, 0) and not program.opts_into_numpy


def is_in_fused_unroll(program: Program, node: tree.Node) -> bool:
    return is_fused_unroll(program, function_of(node))
