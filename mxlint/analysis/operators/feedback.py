"""Whether one round of a loop depends on the rounds before it, judged by the loop's own text."""

from __future__ import annotations

from collections import defaultdict

from mxlint.analysis import syntax
from mxlint.source import tree


def names_in(node: tree.Node) -> set[str]:
    """The variables, and attributes of `self`, that occur in an expression."""
    found = set()
    for each in syntax.walk([node]):
        if isinstance(each, tree.Name) and each.id != "self":
            found.add(each.id)
        elif isinstance(each, tree.Attribute) and each.value.text == "self":
            found.add(each.text)
    return found


def written_by(statement: tree.Node) -> set[str]:
    """What a statement assigns, sets an item of, or appends to."""
    match statement:
        case tree.Expr(value=tree.Call(func=tree.Attribute(attr="append" | "extend") as method)):
            targets = [method.value]
        case _:
            targets = syntax.targets(statement)
    return {target.text.partition("[")[0] for target in targets}


class Rounds:
    """The flow of values between the statements of a `for` loop or a comprehension."""

    def __init__(self, loop: tree.For | tree.Generator) -> None:
        self.variables = names_in(loop.target)
        body = list(syntax.statements(loop.body)) if isinstance(loop, tree.For) else []
        self.writers: dict[str, list[tree.Node]] = defaultdict(list)
        for statement in body:
            for name in written_by(statement):
                self.writers[name].append(statement)
        self.ends_early = any(
            isinstance(each, tree.Return)
            or (isinstance(each, tree.Simple) and each.kind == "break")
            for each in body
        )

    def sources(self, expression: tree.Node) -> list[tree.Node]:
        """The expression, and the values in the loop that it is computed from."""
        found = [expression]
        for node in found:
            for name in sorted(names_in(node)):
                values = (self._value(writer) for writer in self._reaching(name, node))
                found.extend(value for value in values if value not in found)
        return found

    def _reaching(self, name: str, use: tree.Node) -> list[tree.Node]:
        """In `x = f(x)`, x comes from earlier in the round if it can, else from the last round."""
        writers = self.writers.get(name, [])
        earlier = [each for each in writers if each.end <= use.start]
        is_fresh = name in self.variables or any(
            syntax.contains(syntax.ancestors(each)[0], use) and _replaces(each, name)
            for each in earlier
        )
        return earlier if is_fresh else writers

    @staticmethod
    def _value(writer: tree.Node) -> tree.Node:
        if isinstance(writer, tree.For):
            return writer.iter
        return writer.value if isinstance(writer, tree.Assign | tree.Expr) else writer

    def feeds_back(self, call: tree.Node, given: tree.Node) -> bool:
        """Whether this input of a call is computed from the call's earlier results."""
        return any(syntax.contains(each, call) for each in self.sources(given)[1:])

    def varies(self, expression: tree.Node) -> bool:
        """Whether this is computed from the loop's variable."""
        return any(self.variables & names_in(each) for each in self.sources(expression))


def _replaces(statement: tree.Node, name: str) -> bool:
    assigned = (target.text for target in syntax.targets(statement))
    return not isinstance(statement, tree.AugAssign) and name in assigned
