"""The variables that become arrays when a loop stops reading the values that it adds up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from mxlint.analysis import syntax
from mxlint.analysis.arrays.shapes import rank_of
from mxlint.analysis.flow import bindings, order, paths
from mxlint.analysis.flow.origins import origins_of
from mxlint.analysis.hazards import Hazard, hazard
from mxlint.analysis.loops.iterations import runs_of
from mxlint.analysis.program import Program
from mxlint.source import tree

from .._shared.delays import foreign_mentions
from .._shared.host_values import runs_in_every_iteration
from .._shared.integers import is_integer

Update = tree.Assign | tree.AugAssign
_DEEPEST_SEARCH = 8


class Totals:
    """Follows the values that `statements` read from the engine, through variables, to each use."""

    def __init__(
        self, program: Program, loop: tree.For | tree.While, statements: Iterable[tree.Node]
    ) -> None:
        self._program, self._loop = program, loop
        self.updates: dict[tree.Node, Update] = {}
        """The assignments that run in every iteration, keyed by their target."""
        self.starts: dict[tree.Node, int | float] = {}
        """The constants that the totals start from or are reset to, keyed by their target."""
        self.operands: set[tree.Node] = set()
        """The names in the updates that will hold arrays after the fix."""
        self.readers: list[tree.Name] = []
        """The uses of a total outside the updates. They still need a number."""
        self.hazards: list[Hazard] = []
        self._pending: list[tree.Node] = []
        for statement in statements:
            self._add_update(statement)
        for definition in self._pending:
            for reference in paths.references_reached(definition):
                self._add_reference(reference)
        # A use that seldom runs is still an operand if it is in an update: `x if first else total`.
        inner = [e for e in self.readers if syntax.statement_of(e) in self.updates.values()]
        self.operands.update(inner)
        self.readers = [each for each in self.readers if each not in inner]
        for binding in dict.fromkeys(filter(None, map(bindings.binding_of, self._pending))):
            self.hazards += self._other_observers(binding)

    def _add_update(self, statement: tree.Node) -> None:
        match statement:
            case (
                tree.Assign(targets=[tree.Name() as target])
                | tree.AugAssign(target=tree.Name() as target)
            ) if syntax.contains(self._loop, statement):
                if target not in self.updates:
                    self.updates[target] = statement
                    self._pending.append(target)
            case _:
                text = "this needs the value in every iteration"
                self.hazards.append(Hazard(statement, "breaks", text))

    def _add_reference(self, reference: tree.Name) -> None:
        statement = syntax.statement_of(reference)
        is_deleted = isinstance(statement, tree.Simple) and bindings.is_target(reference)
        if reference in self.operands or reference in self.readers or is_deleted:
            return
        if statement in self.updates.values() or self._is_in_every_iteration(reference):
            self.operands.add(reference)
            self._add_update(statement)
        else:
            self.readers.append(reference)
            is_remote = bindings.function_of(reference) is not bindings.function_of(self._loop)
            if is_remote and order.unknown_timing(self._program, reference):
                self.hazards.append(hazard(reference, "doubt", "is not read by another thread"))
        for definition in paths.definitions_reaching(reference):
            self._add_definition(definition)

    def _add_definition(self, definition: tree.Node) -> None:
        if definition in self.updates or definition in self.starts:
            return
        value, statement = bindings.assigned_value(definition), syntax.statement_of(definition)
        number = value.value if isinstance(value, tree.Constant) else None
        if isinstance(number, int | float) and not isinstance(number, bool):
            self.starts[definition] = number
            self._pending.append(definition)
        elif isinstance(statement, Update) and self._is_in_every_iteration(definition):
            self._add_update(statement)
        else:
            self.hazards.append(hazard(definition, "breaks", "also gets another value here"))

    def is_sum(self, reference: tree.Node) -> bool:
        """Whether the variable starts as a constant and is only added to or scaled (float64)."""
        definitions = paths.definitions_reaching(reference)
        variable = bindings.binding_of(reference)
        for update in filter(None, map(self.updates.get, definitions)):
            reads_itself = variable in map(bindings.binding_of, syntax.walk([update.value]))
            is_arithmetic = reads_itself and isinstance(update.value, tree.BinOp)
            if isinstance(update, tree.Assign) and not is_arithmetic:
                return False
        return variable in map(bindings.binding_of, self.starts)

    def _is_in_every_iteration(self, node: tree.Node) -> bool:
        return runs_in_every_iteration(self._program, node, *runs_of(self._program, self._loop))

    def _other_observers(self, binding: bindings.Binding) -> Iterator[Hazard]:
        name = f"`{binding.name}`"
        if call := bindings.reflection_on(binding):
            yield hazard(call, "breaks", f"may look up {name}, which would be an array")
        if isinstance(binding.scope.node, tree.ClassDef):
            yield hazard(binding.definitions[0], "breaks", "is an attribute of a class")
        if not binding.is_global:
            return
        for mention in foreign_mentions(self._program, binding):
            yield Hazard(mention, "breaks", f"this file expects {name} to be a number")
        others = [each for each in binding.definitions if each not in self._pending]
        if others and self._loop.module.is_notebook:
            yield Hazard(others[0], "doubt", f"no cell is run again after this one assigns {name}")


def has_one_axis(program: Program, array: tree.Node, depth: int = 0) -> bool:
    """Whether `asscalar()` gives a scalar. With more axes, MXNet 1.9 returns a NumPy array."""
    if rank_of(program, array) in (0, 1):
        return True
    origins = origins_of(program, array)
    return all(depth < _DEEPEST_SEARCH and _is_reduced(program, e, depth + 1) for e in origins)


def _is_reduced(program: Program, node: tree.Node, depth: int) -> bool:
    match node:
        case tree.BinOp():
            sides = node.children()
            return all(is_integer(program, e) or has_one_axis(program, e, depth) for e in sides)
        case tree.Call(func=tree.Attribute(attr="sum" | "mean" | "max" | "min" | "norm"), args=[]):
            return True
    runs = [each.receiver for each in program.events_at(node) if each.kind == "run"]
    is_loss = (getattr(each, "api", "").startswith("mxnet.gluon.loss.") for each in runs)
    return bool(runs) and all(is_loss) and not program.calls_at(node)
