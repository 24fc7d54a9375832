"""The code that runs once for each sample or time step, and how values flow through it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from mxlint import knowledge
from mxlint.analysis import syntax
from mxlint.analysis.events import Loop
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.flow.aliases import rows_of
from mxlint.analysis.flow.bindings import Variable, variable_of
from mxlint.analysis.flow.effects import impurity
from mxlint.analysis.flow.writes import written_operands
from mxlint.analysis.loops.variation import inputs_of, is_invariant, variables_in
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.syntax import root_of, stores_attribute
from mxlint.analysis.values import Object, Unknown
from mxlint.knowledge.training import INFERENCE_SCOPES
from mxlint.source import tree


class Step(NamedTuple):
    """One call in the chain from a loop down to the net, and the body that contains the call."""

    iteration: Iteration
    call: tree.Call


def overlap(first: Iterable[Variable], second: Iterable[Variable]) -> bool:
    others = list(second)
    return any(each.overlaps(other) for each in first for other in others)


class Iteration:
    """A loop's body, a comprehension's element, or the body of a function that a loop calls.

    `targets` are the definitions that get the sample: a loop's variables, or parameters.
    """

    def __init__(
        self, program: Program, node: tree.Node, targets: list[tree.Node], body: list[tree.Node]
    ) -> None:
        self.program = program
        self.node = node
        self.targets = targets
        self.body: list[tree.Node] = []
        """The statements, with a needless `with autograd.predict_mode():` replaced by its body."""
        for each in body:
            self.body += syntax.blocks(each)[0] if _only_predicts(program, each) else [each]

    def holds(self, node: tree.Node) -> bool:
        return syntax.is_within(self.body, node)

    def statement_of(self, node: tree.Node) -> tree.Node:
        """The outermost statement of the body that holds the node."""
        return self.body[syntax.position_in(self.body, node)]

    @cached_property
    def early_exit(self) -> tree.Node | None:
        jumps = paths.jumps_of(self.node) if isinstance(self.node, tree.For | tree.While) else ()
        return next((each for each in jumps if getattr(each, "kind", "") != "continue"), None)

    @cached_property
    def writes(self) -> list[tuple[tree.Node, Variable]]:
        """(site, variable) for each assignment or call that may change a variable or its object."""
        return [
            (node, variable)
            for node in syntax.walk(self.body)
            for written in self._written_by(node)
            if (variable := variable_of(written))
        ]

    def _written_by(self, node: tree.Node) -> list[tree.Node]:
        if bindings.is_target(node):
            while isinstance(node, tree.Subscript):
                node = node.value
            return [node]
        if not isinstance(node, tree.Call):
            return []
        if rows := rows_of(self.program, node):
            return written_operands(node, rows)
        if isinstance(node.func, tree.Attribute) and self._may_change_owner(node):
            return [node.func.value]
        return []

    def _may_change_owner(self, call: tree.Call) -> bool:
        """Whether a method may change its object, as an environment's `step` does."""
        if followed := self.program.calls_at(call):
            runs = any(each.kind == "run" for each in self.program.events_at(call))
            return not runs and any(stores_attribute(each.function.node) for each in followed)
        for event in self.program.events_at(call):
            owner = event.receiver
            is_data = getattr(owner, "library", "") in knowledge.OTHER_ARRAY_LIBRARIES
            is_opaque = isinstance(owner, Unknown) or (type(owner) is Object and not owner.kind)
            if event.kind == "method" and is_opaque and not is_data:
                return not any(knowledge.method(kind, event.name) for kind in ("str", "numpy"))
        return False

    def written_in(self, nodes: Iterable[tree.Node]) -> list[Variable]:
        parts = list(nodes)
        return [variable for site, variable in self.writes if syntax.is_within(parts, site)]

    def sources(self, expression: tree.Node) -> list[tree.Node]:
        """The expression, and the code in the body that it is computed from in any iteration."""
        found = [expression]
        for node in found:
            for read in inputs_of(node):
                for site in self._writes_seen_by(read):
                    found += [each for each in self._inputs_of_write(site) if each not in found]
        return found

    def _writes_seen_by(self, read: tree.Node) -> Iterator[tree.Node]:
        """The writes in the body, in this iteration or an earlier one, that a read may see."""
        definitions, variables = paths.definitions_reaching(root_of(read)), variables_in(read)
        # If each iteration assigns the variable before the read, no later write can reach it.
        is_fresh = all(
            each in self.targets or (self.holds(each) and each.start < read.start)
            for each in definitions
        )
        for site, written in self.writes:
            if isinstance(site, tree.Name):
                if site in definitions:
                    yield site
            elif overlap([written], variables) and (site.start < read.start or not is_fresh):
                yield site

    def _inputs_of_write(self, site: tree.Node) -> Iterator[tree.Node]:
        """The values that go into a write, and the tests that decide whether it happens."""
        for outer in (site, *bindings.enclosing(site)):
            if not self.holds(outer):
                return
            match outer:
                case tree.Assign() | tree.WithItem() | tree.NamedExpr():
                    yield outer.value
                case tree.AugAssign() | tree.Expr():
                    yield outer
                case tree.For() | tree.Generator():
                    yield outer.iter
                case tree.If() | tree.While():
                    yield outer.test

    def is_target(self, node: tree.Node) -> bool:
        """Whether the node is a name that still holds the sample: the body has not assigned it."""
        found = paths.definitions_reaching(node)
        return not set(found).isdisjoint(self.targets) and not any(map(self.holds, found))

    def varies(self, expression: tree.Node) -> bool:
        """Whether the expression is computed from the sample."""
        return any(
            not set(paths.definitions_reaching(root_of(read))).isdisjoint(self.targets)
            for source in self.sources(expression)
            for read in inputs_of(source)
        )

    def is_fixed(self, expression: tree.Node) -> bool:
        """Whether this is the same in every iteration, and can be computed before the body.

        Neither the body nor a function that the body calls may change what it reads.
        """
        if self.varies(expression) or self.sources(expression)[1:]:
            return False
        calls = (each for each in syntax.walk([expression]) if isinstance(each, tree.Call))
        if any(any(impurity(self.program, each)) for each in calls):
            return False
        loops = runs_of(self.program, self.node)
        return all(is_invariant(self.program, expression, loop) for loop in loops)

    def feeds_back(self, call: tree.Node, given: tree.Node) -> bool:
        """Whether this input of a call is computed from the call's earlier results."""
        return any(syntax.contains(each, call) for each in self.sources(given)[1:])

    def assignment_behind(self, name: tree.Node) -> tree.Assign | None:
        """The one statement `name = value`, directly in the body, that gives a read its value."""
        found = paths.definitions_reaching(name)
        statement = bindings.parent_of(found[0]) if len(found) == 1 else None
        if isinstance(statement, tree.Assign) and statement.targets == found:
            return statement if statement in self.body else None
        return None


def runs_of(program: Program, loop: tree.Node) -> list[Loop]:
    """Every time that the abstract run entered this loop."""
    return _loops_by_node(program).get(loop, [])


@once_per_program
def _loops_by_node(program: Program) -> dict[tree.Node, list[Loop]]:
    return grouped((loop.node, loop) for loop in program.loops)


def _only_predicts(program: Program, statement: tree.Node) -> bool:
    items = statement.items if isinstance(statement, tree.With) else []
    events = [event for item in items for event in program.events_at(item.value)]
    return bool(events) and all(
        each.name in INFERENCE_SCOPES
        and not each.args.all()
        and not each.frame.within(knowledge.RECORD)
        for each in events
    )


def iteration_of(program: Program, loop: tree.Node) -> Iteration | None:
    """The iteration of a loop or a comprehension. None for a `while` loop that has no counter."""
    match loop, bindings.parent_of(loop):
        case tree.For(), _:
            return Iteration(program, loop, syntax.targets(loop), loop.body)
        case tree.Generator(), tree.Comprehension() as whole:
            names = syntax.names_in(loop.target)
            return Iteration(program, loop, list(names), [whole.element])
        case tree.While(), _ if counter := _counter_of(loop):
            return Iteration(program, loop, [counter], loop.body[:-1])
    return None


def _counter_of(loop: tree.While) -> tree.Name | None:
    """The target of the final `i += 1` in a loop `while i < n`."""
    match loop.test, loop.body[-1]:
        case (
            tree.Compare(left=tree.Name() as tested, ops=["<"]),
            tree.AugAssign(target=tree.Name() as counter, op="+", value=tree.Constant(value=1)),
        ) if tested.id == counter.id and len(loop.body) > 1:
            is_reassigned = counter.id in syntax.assigned_names(loop.body[:-1])
            return None if is_reassigned or any(paths.jumps_of(loop)) else counter
    return None
