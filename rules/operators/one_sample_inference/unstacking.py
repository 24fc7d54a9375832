"""Compute on a net's whole output, and hand each sample its own part of the results."""

from __future__ import annotations

from keyword import iskeyword

from mxlint.analysis import syntax
from mxlint.analysis.arrays.operations import operation_at
from mxlint.analysis.flow import bindings, paths
from mxlint.analysis.nets.losses import is_stock_loss
from mxlint.analysis.values import Block
from mxlint.codemods.splicing import bare, operand, spliced, with_comments
from mxlint.knowledge.waiting import ELEMENT_READS
from mxlint.source import tree

from .._shared import row_wise
from .._shared.options import certain_value
from .._shared.row_wise import Batched, style_of
from .._shared.separate_rows import keeps_rows_apart
from .._shared.stacking import Stacker

_RESULTS = {"argmax": "prediction", "argmin": "prediction", "softmax": "probs", "sigmoid": "prob"}
_REUSED = "this variable has another use earlier in the loop"


class Unstacker:
    """Rewrites the statements that follow the net's run, in their order."""

    def __init__(self, stacker: Stacker) -> None:
        self._stacker = stacker
        self._iteration = stacker.iteration
        self._program = stacker.iteration.program
        self._mentioned = {name.strip("()[] ") for name in stacker.samples.target.split(",")}
        """The names that the loop has used so far, which therefore cannot become its targets."""
        self.known: dict[tree.Node, Batched] = {}
        """The batched code for the net's call, or for the reads of a Module's outputs."""
        self.given: dict[tree.Node, str] = {}
        """For each call of a helper, the code for an iterator over its results."""
        self.columns: dict[str, str] = {}
        """The new loop's targets, each with the code for the iterable that gives its values."""
        self.computed: list[tree.Node] = []
        """The expressions that are now computed for the whole batch."""
        self._hoisted: dict[str, str] = {}

    def rewritten(self, statement: tree.Node) -> str | None:
        """The statement for one sample, or None if nothing is left of it."""
        if isinstance(statement, tree.Assign) and not statement.targets[1:]:
            target = statement.targets[0]
            value = self._batched(statement.value)
            if value and isinstance(target, tree.Collection) and self._unpacks(statement, value):
                return None
            if value and isinstance(target, tree.Name) and self._stacker.is_only_read(target):
                self._stacker.move(statement, value)
                return None
            is_free = isinstance(target, tree.Name) and target.id not in self._mentioned
            if is_free and (column := self._column(statement.value, target.text)):
                self._mentioned.add(target.text)
                self.columns[target.text] = column
                self.computed += [] if statement.value in self.given else [statement.value]
                return None
        changes = self.changes_in(statement)
        if isinstance(statement, tree.Return):
            keyword = tree.Node(statement.module, statement.start, statement.start + len("return"))
            changes[keyword] = "yield"
        names = syntax.names_in(statement)
        self._mentioned.update(each.id for each in names)
        return with_comments(statement, changes)

    def _unpacks(self, statement: tree.Assign, value: Batched) -> bool:
        """Batch an assignment of several outputs, `boxes, scores = net(x)`; False for any other."""
        parts = list(statement.targets[0].children())
        if not all(isinstance(each, tree.Name) for each in parts):
            return False
        if not value.is_several and (statement.value not in self.known or len(parts) < 2):
            return False
        names = list(map(self._stacker.name_for, parts))
        self._stacker.assign(", ".join(names) + "," * (len(names) == 1), value.code)
        self.known.update(zip(parts, map(Batched, names), strict=True))
        for part in parts:
            if not self._stacker.is_only_read(part):
                self._stacker.plan.require(part.text not in self._mentioned, part, _REUSED)
                self.columns[part.text] = self._on_device(part, self.known.pop(part), part.text)
        return True

    def changes_in(self, node: tree.Node) -> dict[tree.Node, str]:
        """Map each part of the node that can be batched to the loop target that replaces it."""
        hint = self._name_for_value(node)
        if column := self._column(node, hint):
            taken = next((name for name, each in self.columns.items() if each == column), None)
            is_own = isinstance(node, tree.Name) and self._is_assigned_once(node)
            name = taken or (hint if is_own else self._stacker.names.new(hint, "value", "result"))
            self.columns[name] = column
            self.computed += [] if node in self.given else [node]
            return {node: name}
        return {k: v for child in node.children() for k, v in self.changes_in(child).items()}

    def _is_assigned_once(self, name: tree.Name) -> bool:
        binding = bindings.binding_of(name)
        places = binding.definitions if binding else []
        is_target = any(each in self._iteration.targets for each in places)
        is_once = sum(map(self._iteration.holds, places)) == 1
        return is_once and not is_target and name.id not in self.columns

    def _name_for_value(self, node: tree.Node) -> str:
        """A name such as "score" in `scores.append(...)`, or "prediction" for an `argmax`."""
        match bindings.call_taking(node):
            case tree.Call(func=tree.Attribute(value=tree.Name(id=plural), attr="append")):
                if plural.endswith("s") and not isinstance(node, tree.Name):
                    singular = plural[:-1]
                    return singular if singular and not iskeyword(singular) else "value"
        while not isinstance(node, tree.Name):
            operation = operation_at(self._program, node)
            if isinstance(node, tree.Subscript):
                node = node.value
            elif operation and operation.event.kind == "sync" and operation.operand:
                node = operation.operand
                if isinstance(node, tree.Name | tree.Subscript):
                    return "value"
            else:
                return _RESULTS.get(operation.name, "output") if operation else "output"
        return node.id

    def _column(self, node: tree.Node, hint: str) -> str | None:
        """Code for an iterable of each sample's value of the node; None if that is not possible."""
        if node in self.given:
            return self.given[node]
        read, is_first_row = node, False
        if isinstance(node, tree.Subscript) and certain_value(self._program, node.index) == 0:
            read, is_first_row = node.value, True
        operation = operation_at(self._program, read)
        subject = operation.operand if operation and operation.event.kind == "sync" else None
        whole = self._batched(subject) if subject else None
        if operation and subject and whole and not whole.is_several:
            code = f"{operand(subject, whole.code)}.asnumpy()"
            if operation.name == "asnumpy" and not (is_first_row and whole.is_row):
                is_row = whole.is_row or is_first_row
                return self._hoist(code, hint) + ("" if is_row else "[:, None]")
            if operation.name in ELEMENT_READS and not is_first_row:
                code += "" if whole.rank == 1 else ".ravel()"
                return self._hoist(code + (".tolist()" if operation.name == "item" else ""), hint)
        whole = self._batched(node)
        if whole and self._is_read_as_number(node):
            return self._hoist(f"{operand(node, whole.code)}.asnumpy().ravel()", "value")
        return self._on_device(node, whole, hint) if whole else None

    def _is_read_as_number(self, node: tree.Node) -> bool:
        outer = bindings.parent_of(node)
        is_test = isinstance(outer, tree.If | tree.IfExp) and node is outer.test
        return is_test or bindings.is_passed_to(node, "float", "int", "bool")

    def _on_device(self, node: tree.Node, whole: Batched, hint: str) -> str:
        """Code that yields each sample's part of a batched array, still as an MXNet array."""
        name = self._hoist(whole.code, hint)
        one_row = "[:, None]" if style_of(self._program, node) == "np" else ".expand_dims(1)"
        if whole.is_several:
            return f"zip(*[each{one_row} for each in {name}])"
        return name if whole.is_row else name + one_row

    def _hoist(self, code: str, hint: str) -> str:
        """Assign the code to a variable before the loop, once, and return the variable's name."""
        if code.isidentifier():
            return code
        key = bare(code).replace(" ", "")
        if key not in self._hoisted:
            plural = hint if hint.endswith("s") else f"{hint}s"
            wanted = f"batch_{plural}", "batch_values", "batch_results"
            self._hoisted[key] = self._stacker.names.new(*wanted)
            self._stacker.assign(self._hoisted[key], code)
        return self._hoisted[key]

    def _batched(self, node: tree.Node) -> Batched | None:
        """Code that computes the node for the whole batch; None if that is not possible."""
        if node in self.known or bindings.is_target(node):
            return self.known.get(node)
        if isinstance(node, tree.Name):
            statement = self._iteration.assignment_behind(node)
            moved = self._stacker.moved.get(statement) if statement else None
            definitions = paths.definitions_reaching(node)
            return moved or (self.known.get(definitions[0]) if len(definitions) == 1 else None)
        return self._next_net(node) or row_wise.batched(self._iteration, node, self._batched)

    def _next_net(self, node: tree.Node) -> Batched | None:
        """Batch the call of a second net, such as a decoder or a loss, on the first's outputs."""
        nets = [each.receiver for each in self._program.events_at(node) if each.kind == "run"]
        if not isinstance(node, tree.Call) or not nets or not self._iteration.is_fixed(node.func):
            return None
        given = {each.value: self._batched(each.value) for each in node.args}
        changes = {part: each.code for part, each in given.items() if each and not each.is_row}
        are_apart = all(isinstance(e, Block) and keeps_rows_apart(self._program, e) for e in nets)
        if not are_apart or len(changes) < len(given):
            return None
        rank = 1 if all(map(is_stock_loss, nets)) else 2
        return Batched(spliced(node, changes), rank=rank) if changes else None
