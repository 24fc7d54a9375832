"""Parse with LibCST, and reduce its statements to slim nodes in one walk."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import libcst as cst

from mxlint.source import tree
from mxlint.source.lower_expressions import OPERATORS, Expressions
from mxlint.source.text import Fault, offset_of
from mxlint.source.tree import Node

# LibCST needs a few hundred times a text's size in memory, and is slower on a long text.
# So a file is parsed in pieces of about this many characters.
_PIECE_SIZE = 500
_PIECE_END = re.compile(r"^(?![\s#)\]}]|else\b|elif\b|except\b|finally\b)", re.MULTILINE)
_CONFIG = cst.PartialParserConfig(encoding="utf-8")
_VALIDATE = cst.CSTNode.__post_init__

Pieces = dict[str, cst.Module]
"""LibCST's trees by their text. They hold no positions, so an edited file can reuse them."""


class Rejected(Fault):
    """LibCST could not parse the text."""


@contextmanager
def _without_validation() -> Iterator[None]:
    """Skip LibCST's check of new nodes: it takes a fifth of the time, and only serves printing."""
    node_class: Any = cst.CSTNode
    node_class.__post_init__ = lambda _: None
    try:
        yield
    finally:
        node_class.__post_init__ = _VALIDATE


def _parse_pieces(text: str, pieces: Pieces | None) -> Iterator[cst.Module]:
    """Parse the text in pieces. One that ends inside a statement is retried at twice the size.

    Trees in `pieces` are reused. Once the whole text has parsed, `pieces` holds only its trees.
    """
    start, size = 0, _PIECE_SIZE
    used: Pieces = {}
    while start < len(text):
        cut = _PIECE_END.search(text, start + size)
        end = cut.start() if cut else len(text)
        try:
            earlier = pieces.get(text[start:end]) if pieces else None
            piece = earlier or _parse(text, start, end)
        except Rejected:
            if end == len(text):
                raise
            size = 2 * (end - start)
        else:
            if pieces is not None:
                used[text[start:end]] = piece
            yield piece
            start, size = end, _PIECE_SIZE
    if pieces is not None:
        pieces.clear()
        pieces.update(used)


def _parse(text: str, start: int, end: int) -> cst.Module:
    piece = text[start:end]
    try:
        return cst.parse_module(piece, _CONFIG)
    except cst.ParserSyntaxError as error:
        message = re.sub(r"^parser error: (error at \d+:\d+: )?", "", error.message)
        offset = start + offset_of(piece, error.raw_line, error.raw_column)
        raise Rejected(message.partition("\n")[0][:100], offset) from None
    except BaseException as error:
        # A panic in the native parser is not an Exception, and its class cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise Rejected(str(error).partition("\n")[0][:100] or type(error).__name__, start) from None


class Statements(Expressions):
    def read(self, text: str, pieces: Pieces | None = None) -> list[Node]:
        """Parse `text`, which must have the same tokens as the module's text. Raises Rejected."""
        with _without_validation():
            parsed = _parse_pieces(text, pieces)
            return [node for piece in parsed for node in self.sequence(piece.body)]

    def sequence(self, nodes: Sequence[cst.CSTNode]) -> list[Node]:
        body: list[Node] = []
        reducers = self.reducers
        for node in nodes:
            if type(node) is cst.SimpleStatementLine:
                for small in node.body:
                    body.append(reducers[type(small)](small))
            else:
                body.append(reducers[type(node)](node))
        return body

    def block(self, node: cst.BaseSuite) -> list[Node]:
        self.take(":")
        return self.sequence(node.body)

    def clause(self, word: str, node: cst.Else | cst.Finally | None) -> list[Node]:
        if node is None:
            return []
        self.take(word)
        return self.block(node.body)

    def skip(self, node: cst.CSTNode | None) -> None:
        """Move the cursor past a node that the slim tree leaves out, by counting its characters."""
        if node is None:
            return
        remaining = len("".join(cst.Module(()).code_for_node(node).replace("\\", "").split()))
        while remaining:
            char = self.module.text[self.cursor]
            remaining -= not (char.isspace() or char == "\\")
            self.cursor += 1

    # Simple statements

    def _Expr(self, node: cst.Expr) -> Node:
        value = self.expression(node.value)
        return tree.Expr(self.module, self.outer_start, self.cursor, value)

    def _Assign(self, node: cst.Assign) -> Node:
        targets = [self.expression(node.targets[0].target)]
        start = self.outer_start
        targets += [self.expression(each.target) for each in node.targets[1:]]
        value = self.expression(node.value)
        return tree.Assign(self.module, start, self.cursor, targets, value)

    def _AnnAssign(self, node: cst.AnnAssign) -> Node:
        target = self.expression(node.target)
        start = self.outer_start
        self.expression(node.annotation.annotation)
        if value := self.optional(node.value):
            return tree.Assign(self.module, start, self.cursor, [target], value)
        return tree.Simple(self.module, start, self.cursor, "other", [])

    def _AugAssign(self, node: cst.AugAssign) -> Node:
        target = self.expression(node.target)
        start = self.outer_start
        operator = OPERATORS[type(node.operator).__name__.removesuffix("Assign")]
        value = self.after(operator, node.value)
        return tree.AugAssign(self.module, start, self.cursor, target, operator, value)

    def _Return(self, node: cst.Return) -> Node:
        start = self.take("return")
        value = self.optional(node.value)
        return tree.Return(self.module, start, self.cursor, value)

    def _Assert(self, node: cst.Assert) -> Node:
        start = self.take("assert")
        test, message = self.expression(node.test), self.optional(node.msg)
        return tree.Assert(self.module, start, self.cursor, test, message)

    def simple(self, node: cst.BaseSmallStatement) -> Node:
        kind = type(node).__name__.lower()
        start = self.take(kind)
        names = [self.expression(item.name) for item in getattr(node, "names", ())]
        return tree.Simple(self.module, start, self.cursor, kind, names)

    _Pass = _Break = _Continue = _Global = _Nonlocal = simple

    def _Raise(self, node: cst.Raise) -> tree.Simple:
        start = self.take("raise")
        values = [self.expression(node.exc)] if node.exc else []
        if node.cause:
            values.append(self.after("from", node.cause.item))
        return tree.Simple(self.module, start, self.cursor, "raise", values)

    def _Del(self, node: cst.Del) -> Node:
        start = self.take("del")
        target = self.expression(node.target)
        values = target.items if isinstance(target, tree.Collection) else [target]
        return tree.Simple(self.module, start, self.cursor, "del", values)

    def _TypeAlias(self, node: cst.TypeAlias) -> Node:
        start = self.take("type")
        self.take(node.name.value)
        self.skip(node.type_parameters)
        self.expression(node.value)
        return tree.Simple(self.module, start, self.cursor, "other", [])

    def bound_name(self, node: cst.AsName | None) -> str | None:
        if node is None:
            return None
        return self.after("as", node.name).text

    def alias(self, node: cst.ImportAlias) -> tree.Alias:
        name = self.expression(node.name)
        asname = self.bound_name(node.asname)
        return tree.Alias(self.module, name.start, self.cursor, _dotted(name), asname)

    def import_keyword(self, word: str, node: cst.CSTNode) -> int:
        """Move past `word` ("import" or "from"); return the statement's start offset in the text.

        LibCST's `LazyImport` and `LazyImportFrom`, as in `lazy import x`, start at the `lazy`.
        """
        is_lazy = type(node).__name__.startswith("Lazy")
        start = self.take("lazy" if is_lazy else word)
        if is_lazy:
            self.take(word)
        return start

    def _Import(self, node: cst.Import) -> Node:
        start = self.import_keyword("import", node)
        names = [self.alias(name) for name in node.names]
        return tree.Import(self.module, start, self.cursor, names)

    def _ImportFrom(self, node: cst.ImportFrom) -> Node:
        start = self.import_keyword("from", node)
        source = _dotted(self.expression(node.module)) if node.module else ""
        self.take("import")
        if isinstance(node.names, cst.ImportStar):
            names = [tree.Alias(self.module, self.take("*"), self.cursor, "*", None)]
        else:
            names = [self.alias(name) for name in node.names]
        if node.rpar:
            self.take(")")
        return tree.ImportFrom(self.module, start, self.cursor, source, len(node.relative), names)

    _LazyImport = _Import
    _LazyImportFrom = _ImportFrom

    # Compound statements

    def _If(self, node: cst.If, word: str = "if") -> Node:
        start = self.take(word)
        test, body = self.expression(node.test), self.block(node.body)
        if isinstance(node.orelse, cst.If):
            orelse = [self._If(node.orelse, "elif")]
        else:
            orelse = self.clause("else", node.orelse)
        return tree.If(self.module, start, self.cursor, test, body, orelse)

    def _For(self, node: cst.For) -> Node:
        start = self.keyword("for", node.asynchronous)
        target, source = self.expression(node.target), self.after("in", node.iter)
        body, orelse = self.block(node.body), self.clause("else", node.orelse)
        return tree.For(self.module, start, self.cursor, target, source, body, orelse)

    def _While(self, node: cst.While) -> Node:
        start = self.take("while")
        test, body = self.expression(node.test), self.block(node.body)
        orelse = self.clause("else", node.orelse)
        return tree.While(self.module, start, self.cursor, test, body, orelse)

    def _With(self, node: cst.With) -> Node:
        start = self.keyword("with", node.asynchronous)
        if isinstance(node.lpar, cst.LeftParen):
            self.take("(")
        items = [self.with_item(item) for item in node.items]
        body = self.block(node.body)
        return tree.With(self.module, start, self.cursor, items, body)

    def with_item(self, node: cst.WithItem) -> tree.WithItem:
        value = self.expression(node.item)
        start = self.outer_start
        target = self.after("as", node.asname.name) if node.asname else None
        return tree.WithItem(self.module, start, self.cursor, value, target)

    def _Try(self, node: cst.Try | cst.TryStar) -> Node:
        start = self.take("try")
        body = self.block(node.body)
        handlers = [self.handler(handler) for handler in node.handlers]
        orelse, final = self.clause("else", node.orelse), self.clause("finally", node.finalbody)
        return tree.Try(self.module, start, self.cursor, body, handlers, orelse, final)

    _TryStar = _Try

    def handler(self, node: cst.ExceptHandler | cst.ExceptStarHandler) -> tree.Clause:
        start = self.take("except")
        test = self.optional(node.type)
        match node.type:
            # Python 3.14 reads `except E, e` as two types. A lower-case `e` means Python 2.
            case cst.Tuple(lpar=[], elements=[_, cst.Element(value=cst.Name(value=second))]) if (
                not second[0].isupper()
            ):
                raise Rejected("`except E, e` is Python 2", start)
        name = self.bound_name(node.name)
        body = self.block(node.body)
        return tree.Clause(self.module, start, self.cursor, test, [name] if name else [], body)

    def _Match(self, node: cst.Match) -> Node:
        start = self.take("match")
        subject = self.expression(node.subject)
        cases = [self.case(case) for case in node.cases]
        return tree.Match(self.module, start, self.cursor, subject, cases)

    def case(self, node: cst.MatchCase) -> tree.Clause:
        start = self.take("case")
        self.skip(node.pattern)
        guard = self.after("if", node.guard) if node.guard else None
        body = self.block(node.body)
        return tree.Clause(self.module, start, self.cursor, guard, _captures(node.pattern), body)

    def _FunctionDef(self, node: cst.FunctionDef) -> Node:
        decorators = [self.after("@", each.decorator) for each in node.decorators]
        start = self.keyword("def", node.asynchronous)
        name = node.name.value
        name_start = self.take(name)
        self.skip(node.type_parameters)
        self.take("(")
        parameters = self.parameters(node.params)
        self.take(")")
        if node.returns:
            self.after("->", node.returns.annotation)
        outer_has_yield, self.has_yield = self.has_yield, False
        body = self.block(node.body)
        has_yield, self.has_yield = self.has_yield, outer_has_yield
        return tree.FunctionDef(
            self.module,
            start,
            self.cursor,
            decorators,
            name,
            name_start,
            parameters,
            body,
            has_yield,
        )

    def _ClassDef(self, node: cst.ClassDef) -> Node:
        decorators = [self.after("@", each.decorator) for each in node.decorators]
        start = self.take("class")
        name = node.name.value
        name_start = self.take(name)
        self.skip(node.type_parameters)
        if isinstance(node.lpar, cst.LeftParen):
            self.take("(")
        bases = self.arguments((*node.bases, *node.keywords))
        body = self.block(node.body)
        return tree.ClassDef(
            self.module, start, self.cursor, decorators, name, name_start, bases, body
        )


def _dotted(node: Node) -> str:
    return f"{_dotted(node.value)}.{node.attr}" if isinstance(node, tree.Attribute) else node.text


def _captures(pattern: Any) -> list[str]:
    """The names that a `case` pattern binds."""
    names = [name for child in pattern.children for name in _captures(child)]
    if isinstance(pattern, cst.MatchAs | cst.MatchStar) and pattern.name:
        names.append(pattern.name.value)
    elif isinstance(pattern, cst.MatchMapping) and pattern.rest:
        names.append(pattern.rest.value)
    return names
