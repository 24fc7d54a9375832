"""MXNet's own recurrent cells and layers."""

from __future__ import annotations

from collections.abc import Iterable

from mxlint.analysis.flow.attributes import attributes_named
from mxlint.analysis.flow.bindings import function_of, parent_of
from mxlint.analysis.program import Program, once_per_program
from mxlint.analysis.values import Block, Value, constant
from mxlint.knowledge.training import JOINS_RNN_WEIGHTS, UNROLL_PARAMETERS
from mxlint.source import tree


def layout_of(layer: Value) -> object:
    """The `layout` argument of a recurrent layer."""
    made = layer.origin
    position = 3 if made and made.short_name == "RNN" else 2
    given = made.args.get(position, "layout") if made else None
    return constant(given) if given else "TNC"


def is_stock_cell(value: Value) -> bool:
    return isinstance(value, Block) and not value.cls and value.api.startswith("mxnet.gluon.rnn.")


def is_fused_unroll(program: Program, function: tree.Node | None) -> bool:
    """Whether the fix that fuses an RNN cell's loop (MX402) wrote this function, for 1.x.

    Such a helper reads no shapes. It is treated as library code, and not searched for hazards.
    """
    is_helper = function in _fused_unrolls(program)
    return is_helper and program.version < (2, 0) and not program.opts_into_numpy


@once_per_program
def _fused_unrolls(program: Program) -> set[tree.Node]:
    """The helpers that fuse a cell's loop: the one that joins the weights, and its callers."""
    joining = _like_unroll(attributes_named(program, JOINS_RNN_WEIGHTS))
    return joining | _like_unroll(call.node for each in joining for call in program.calls_of(each))


def _like_unroll(places: Iterable[tree.Node]) -> set[tree.Node]:
    """The plain functions around these places that take a cell and the arguments of `unroll`."""
    return {
        function
        for function in map(function_of, places)
        if function and not isinstance(parent_of(function), tree.ClassDef)
        if tuple(each.name for each in function.params[1:]) == UNROLL_PARAMETERS
    }
