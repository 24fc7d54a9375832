"""Reduce translated Python 2 to the nodes that the same program has in Python 3.

A `print` or `exec` statement, or a pair of backticks, is a Call whose text has no parentheses.
"""

from __future__ import annotations

import libcst as cst

from mxlint.source import tree
from mxlint.source.lower import Pieces, Rejected, Statements
from mxlint.source.python2 import RENAMED, Translation
from mxlint.source.tree import Node

_REAL_NAMES = {stand_in: name for name, stand_in in RENAMED.items()}


class Python2Statements(Statements):
    def __init__(self, module: tree.Module, translation: Translation) -> None:
        super().__init__(module)
        self.translation = translation
        self.find = translation.text.find

    def read(self, text: str, pieces: Pieces | None = None) -> list[Node]:
        body = super().read(text, pieces)
        if any(stand_in in text for stand_in in _REAL_NAMES):
            pending = list(body)
            for node in pending:
                pending += node.children()
                for name in ("id", "attr", "keyword", "name", "asname"):
                    if (real := _REAL_NAMES.get(getattr(node, name, ""))) is not None:
                        setattr(node, name, real)
        return body

    def argument(self, node: cst.BaseElement) -> tree.Argument:
        value = self.element(node)
        return tree.Argument(self.module, self.outer_start, self.cursor, value, None, "")

    def _Expr(self, node: cst.Expr) -> Node:
        match node.value:
            case cst.Tuple(lpar=[], elements=[cst.Element(cst.Name("_", lpar=[])), *items]):
                cursor, start = self.cursor, self.take("_")
                if word := self.translation.statements.get(start):
                    arguments = [self.argument(item) for item in items]
                    if isinstance(items[-1].comma, cst.Comma):
                        self.take(",")
                    if start in self.translation.redirected:
                        arguments[0].keyword = "file"
                    name = tree.Name(self.module, start, start + len(word), word)
                    call = tree.Call(self.module, start, self.cursor, name, arguments)
                    return tree.Expr(self.module, start, self.cursor, call)
                self.cursor = cursor
        return super()._Expr(node)

    def _List(self, node: cst.List | cst.Set) -> Node:
        listed = self.collection(node)
        if listed.start not in self.translation.backticks:
            return listed
        name = tree.Name(self.module, listed.start, listed.start + 1, "repr")
        arguments = [
            tree.Argument(self.module, item.start, item.end, item, None, "")
            for item in listed.children()
        ]
        return tree.Call(self.module, listed.start, listed.end, name, arguments)

    def split_at_commas(self, node: Node) -> list[Node]:
        """Split an expression at each `|` that the translation wrote for a comma."""
        if isinstance(node, tree.BinOp):
            operator_offsets = range(node.left.end, node.right.start)
            if self.translation.commas.intersection(operator_offsets):
                return [*self.split_at_commas(node.left), node.right]
        return [node]

    def _Raise(self, node: cst.Raise) -> tree.Simple:
        statement = super()._Raise(node)
        statement.values = [
            part for value in statement.values for part in self.split_at_commas(value)
        ]
        return statement

    def handler(self, node: cst.ExceptHandler | cst.ExceptStarHandler) -> tree.Clause:
        clause = super().handler(node)
        if clause.test:
            clause.test, *targets = self.split_at_commas(clause.test)
            for target in targets:
                parts = target.items if isinstance(target, tree.Collection) else [target]
                clause.names += [part.id for part in parts if isinstance(part, tree.Name)]
        return clause

    def parameters(self, node: cst.Parameters) -> list[tree.Parameter]:
        """The names in a tuple parameter become parameters that no caller passes."""
        found = super().parameters(node)
        for parameter in list(found):
            if unpacked := self.translation.tuple_parameters.get(parameter.start):
                start, (end, names) = parameter.start, unpacked
                parameter.name, parameter.end = self.module.text[start:end], max(end, parameter.end)
                found += [
                    tree.Parameter(self.module, start, end, name, "keyword", None) for name in names
                ]
        return found

    def constant(self, token: str, value: object) -> tree.Constant:
        constant = super().constant(token, value)
        constant.value = self.translation.integers.get(constant.start, value)
        if constant.start in self.translation.raw_unicode:
            constant.start -= 1
        return constant

    def _FormattedString(self, node: cst.FormattedString) -> tree.FString:
        # Only `print` and `exec` statements rule out f-strings: Python 3.6 still allowed `async`
        # as a name. A notebook may mix Python 2 cells with Python 3 cells.
        if not self.module.is_notebook and self.translation.statements:
            raise Rejected("an f-string in Python 2 code", self.cursor)
        return super()._FormattedString(node)
