"""The graphs that a program which is already hybridized runs."""

from __future__ import annotations

from mxlint.analysis import syntax
from mxlint.analysis.events import Event
from mxlint.analysis.flow.bindings import parent_of, variable_of
from mxlint.analysis.hazards import Hazard
from mxlint.analysis.nets.uses import entries
from mxlint.analysis.program import Program
from mxlint.analysis.values import Block, Value
from mxlint.source import tree

from .parts import graphs_in


def graphs_that_run(program: Program, net: Block) -> list[Block]:
    """Where only the children of a hybridized block are called, they are the graphs."""
    pending, found = graphs_in(program, net), []
    for graph in pending:
        called = {run.receiver for run in entries(program, graph)}
        if graph in called or not called or not graph.cls:
            found.append(graph)
        else:
            below = (each for child in graph.children() for each in graphs_in(program, child))
            pending += [each for each in below if each not in pending]
    return found


def share_a_switch(program: Program, call: Event, found: Hazard) -> bool:
    """`if not sampling: net.hybridize()`, where the hazard lies under `if self.sampling:`."""
    return not _switches(program, call.node).isdisjoint(_switches(program, found.node))


def _switches(program: Program, node: tree.Node) -> set[Value]:
    """The values of the variables that are tested on the way to the node."""
    tests = [each.test for each in syntax.ancestors(node) if isinstance(each, tree.If)]
    parts = (
        e for e in syntax.walk(tests) if not isinstance(parent_of(e), tree.Attribute | tree.Call)
    )
    return {value for each in parts if variable_of(each) for value in program.values_of(each)}
