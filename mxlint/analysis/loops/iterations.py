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
from mxlint.analysis.flow.writes import written_arguments
from mxlint.analysis.hazards import first_obstacle
from mxlint.analysis.loops.variation import inputs_of, variables_in, variation
from mxlint.analysis.program import Program, grouped, once_per_program
from mxlint.analysis.values import Object, Unknown
from mxlint.knowledge.training import INFERENCE_SCOPES
from mxlint.source import tree


class Step(NamedTuple):
    """A call on the way from the loop to the net, and the code that it stands in."""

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
        self.body = [
            inner
            for each in body
            for inner in (syntax.blocks(each)[0] if _only_predicts(program, each) else [each])
        ]
        """Without the `with` lines that only ask for inference, where that is in force anyway."""

    def holds(self, node: tree.Node) -> bool:
        return any(syntax.contains(each, node) for each in self.body)

    def statement_of(self, node: tree.Node) -> tree.Node:
        """The outermost statement of the body that holds the node."""
        return self.body[syntax.position_in(self.body, node)]

    @cached_property
    def early_exit(self) -> tree.Node | None:
        jumps = paths.jumps_of(self.node) if isinstance(self.node, tree.For | tree.While) else ()
        return next((each for each in jumps if getattr(each, "kind", "") != "continue"), None)

    @cached_property
    def writes(self) -> list[tuple[tree.Node, Variable]]:
        """Each target, item or call that changes a variable, or may change its object."""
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
        rows = rows_of(self.program, node)
        found = [each.value for row in rows for each in written_arguments(node, row)]
        writes_self = any("self" in row.writes for row in rows) if rows else self._has_state(node)
        if writes_self and isinstance(node.func, tree.Attribute):
            found.append(node.func.value)
        return found

    def _has_state(self, call: tree.Call) -> bool:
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
        return [
            variable
            for site, variable in self.writes
            if any(syntax.contains(part, site) for part in parts)
        ]

    def sources(self, expression: tree.Node) -> list[tree.Node]:
        """The expression, and the code in the body that it is computed from in any iteration."""
        found = [expression]
        for node in found:
            for read in inputs_of(node):
                fresh = (part for site in self._writers(read) for part in self._feed(site))
                found += [each for each in dict.fromkeys(fresh) if each not in found]
        return found

    def _writers(self, read: tree.Node) -> Iterator[tree.Node]:
        definitions, variables = paths.definitions_reaching(root_of(read)), variables_in(read)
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

    def _feed(self, site: tree.Node) -> Iterator[tree.Node]:
        """The values that go into a write, and the tests that decide whether it happens."""
        for outer in (site, *bindings.enclosing(site)):
            if not self.holds(outer):
                return
            match outer:
                case tree.Assign():
                    yield outer.value
                case tree.AugAssign() | tree.Expr():
                    yield outer
                case tree.For() | tree.Generator():
                    yield outer.iter
                case tree.If() | tree.While():
                    yield outer.test
                case tree.WithItem() | tree.NamedExpr():
                    yield outer.value

    def is_target(self, node: tree.Node) -> bool:
        """Whether this is a name that still holds the sample."""
        found = paths.definitions_reaching(node) if isinstance(node, tree.Name) else []
        return not set(found).isdisjoint(self.targets) and not any(map(self.holds, found))

    def varies(self, expression: tree.Node) -> bool:
        """Whether this is computed from the sample."""
        return any(
            not set(paths.definitions_reaching(root_of(read))).isdisjoint(self.targets)
            for source in self.sources(expression)
            for read in inputs_of(source)
        )

    def is_fixed(self, expression: tree.Node) -> bool:
        """Whether this is the same in every iteration, and can be computed before the body.

        The body must not feed it, and `variation` must see no change, also in what the body calls.
        """
        if self.varies(expression) or self.sources(expression)[1:]:
            return False
        calls = (each for each in syntax.walk([expression]) if isinstance(each, tree.Call))
        if any(any(impurity(self.program, each)) for each in calls):
            return False
        loops = _loops_by_node(self.program).get(self.node, ())
        reasons = (e for loop in loops for e in variation(self.program, expression, loop))
        return first_obstacle(reasons) is None

    def feeds_back(self, call: tree.Node, given: tree.Node) -> bool:
        """Whether this input of a call is computed from the call's earlier results."""
        return any(syntax.contains(each, call) for each in self.sources(given)[1:])

    def assignment_behind(self, name: tree.Node) -> tree.Assign | None:
        """The one statement `name = value`, directly in the body, that gives a read its value."""
        found = paths.definitions_reaching(name) if isinstance(name, tree.Name) else []
        statement = bindings.parent_of(found[0]) if len(found) == 1 else None
        if isinstance(statement, tree.Assign) and statement.targets == found:
            return statement if statement in self.body else None
        return None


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


def without_docstring(body: list[tree.Node]) -> list[tree.Node]:
    first = body[0] if body else None
    is_text = isinstance(first, tree.Expr) and isinstance(first.value, tree.Constant)
    return body[1:] if is_text else body


def root_of(node: tree.Node) -> tree.Node:
    while isinstance(node, tree.Attribute):
        node = node.value
    return node


def stores_attribute(function: bindings.FunctionNode) -> bool:
    body = syntax.statements(function.body) if isinstance(function, tree.FunctionDef) else ()
    return any(isinstance(e, tree.Attribute) for each in body for e in syntax.targets(each))


def iteration_of(program: Program, loop: tree.Node) -> Iteration | None:
    """None for a `while` loop that does not simply count."""
    match loop, bindings.parent_of(loop):
        case tree.For(), _:
            return Iteration(program, loop, syntax.targets(loop), loop.body)
        case tree.Generator(), tree.Comprehension() as whole:
            names = [each for each in syntax.walk([loop.target]) if isinstance(each, tree.Name)]
            return Iteration(program, loop, list(names), [whole.element])
        case tree.While(), _ if counter := counter_of(loop):
            return Iteration(program, loop, [counter], loop.body[:-1])
    return None


def counter_of(loop: tree.While) -> tree.Name | None:
    """The target of the final `i += 1` in a loop `while i < n`."""
    match loop.test, loop.body:
        case (
            tree.Compare(left=tree.Name() as tested, ops=["<"]),
            [_, *_, tree.AugAssign(target=tree.Name() as counter, op="+") as step],
        ) if tested.id == counter.id and getattr(step.value, "value", None) == 1:
            others = syntax.assigned_names(loop.body[:-1])
            is_plain = counter.id not in others and not any(paths.jumps_of(loop))
            return counter if is_plain else None
    return None
