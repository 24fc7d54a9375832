"""Reduce LibCST's expressions to slim nodes, and find their offsets.

LibCST keeps no positions and does not always reproduce its input, so a cursor moves over the
original text instead, and `take` searches for each token in source order. Only `,`, `:`, `;`, `=`,
`.` and comparison signs need no `take`, because no later search can match inside them.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import libcst as cst

from mxlint.source import tree
from mxlint.source.tree import Node

# fmt: off
OPERATORS = {
    "Add": "+", "Subtract": "-", "Multiply": "*", "Divide": "/", "FloorDivide": "//",
    "Modulo": "%", "Power": "**", "LeftShift": "<<", "RightShift": ">>", "BitOr": "|",
    "BitAnd": "&", "BitXor": "^", "MatrixMultiply": "@", "And": "and", "Or": "or",
    "Plus": "+", "Minus": "-", "BitInvert": "~", "Not": "not",
    "LessThan": "<", "GreaterThan": ">", "LessThanEqual": "<=", "GreaterThanEqual": ">=",
    "Equal": "==", "NotEqual": "!=", "In": "in", "NotIn": "not in", "Is": "is", "IsNot": "is not",
}
# fmt: on
_KEYWORD_VALUES = {"True": True, "False": False, "None": None}
_ESCAPE = re.compile(
    r"""\\(?:[\n\\'"abfnrtv]|[0-3][0-7]{2}|[0-7]{1,2}|x\w\w|u\w{4}|U\w{8}|N\{[^}]*\})""", re.ASCII
)
# Longer integers than this cannot always be converted to and from text.
_MAX_DIGITS = 500


class Expressions:
    """Each LibCST class is reduced by the method of its name: `_Call` for `cst.Call`."""

    def __init__(self, module: tree.Module) -> None:
        self.module = module
        self.find = module.text.find
        self.cursor = 0
        self.outer_start = 0
        """Where the latest expression starts, counting its parentheses."""
        self.has_yield = False
        self.reducers: dict[type, Callable[[Any], Node]] = {
            kind: getattr(self, "_" + name)
            for name, kind in vars(cst).items()
            if isinstance(kind, type) and hasattr(self, "_" + name)
        }

    def take(self, token: str) -> int:
        """Move past the next `token` outside comments, and return its start."""
        find, cursor = self.find, self.cursor
        start = find(token, cursor)
        while start > cursor and (comment := find("#", cursor, start)) >= 0:
            cursor = find("\n", comment)
            if cursor > start:
                start = find(token, cursor)
        if start < 0:
            raise LookupError(f"{token!r} is not where the parser saw it")
        self.cursor = start + len(token)
        return start

    def expression(self, node: cst.BaseExpression) -> Node:
        """The slim node for `node`. Moves the cursor past it, and sets `outer_start`."""
        if not node.lpar:
            result = self.reducers[type(node)](node)
            self.outer_start = result.start
            return result
        starts = [self.take("(") for _ in node.lpar]
        result = self.reducers[type(node)](node)
        ends = [self.take(")") + 1 for _ in node.rpar]
        if type(node) is cst.Tuple or type(node) is cst.GeneratorExp:
            result.start, result.end = starts[-1], ends[0]
        self.outer_start = starts[0]
        return result

    def optional(self, node: cst.BaseExpression | None) -> Node | None:
        return None if node is None else self.expression(node)

    def after(self, token: str, node: cst.BaseExpression) -> Node:
        """Move the cursor past `token`, then reduce the expression that follows it."""
        self.take(token)
        return self.expression(node)

    def operator(self, node: cst.CSTNode) -> str:
        text = OPERATORS[type(node).__name__]
        for word in text.split():
            self.take(word)
        return text

    def arguments(self, nodes: Sequence[cst.Arg]) -> list[tree.Argument]:
        arguments = []
        for node in nodes:
            keyword = node.keyword.value if node.keyword else None
            prefix = keyword or node.star
            start = self.take(prefix) if prefix else 0
            value = self.expression(node.value)
            if not prefix:
                start = self.outer_start
            arguments.append(
                tree.Argument(self.module, start, self.cursor, value, keyword, node.star)
            )
        return arguments

    def parameters(self, node: cst.Parameters) -> list[tree.Parameter]:
        parameters = [self.parameter(each, "") for each in (*node.posonly_params, *node.params)]
        if isinstance(node.star_arg, cst.Param):
            self.take("*")
            parameters.append(self.parameter(node.star_arg, "*"))
        parameters += [self.parameter(each, "keyword") for each in node.kwonly_params]
        if node.star_kwarg:
            self.take("**")
            parameters.append(self.parameter(node.star_kwarg, "**"))
        return parameters

    def parameter(self, node: cst.Param, kind: str) -> tree.Parameter:
        start = self.take(node.name.value)
        if node.annotation:
            self.expression(node.annotation.annotation)
        default = self.optional(node.default)
        return tree.Parameter(self.module, start, self.cursor, node.name.value, kind, default)

    def _Name(self, node: cst.Name) -> Node:
        name = node.value
        start = self.take(name)
        if name in _KEYWORD_VALUES:
            return tree.Constant(self.module, start, self.cursor, _KEYWORD_VALUES[name])
        return tree.Name(self.module, start, self.cursor, name)

    def _Attribute(self, node: cst.Attribute) -> Node:
        value = self.expression(node.value)
        name = node.attr.value
        self.take(name)
        return tree.Attribute(self.module, self.outer_start, self.cursor, value, name)

    def _Call(self, node: cst.Call) -> Node:
        function = self.expression(node.func)
        start = self.outer_start
        self.take("(")
        arguments = self.arguments(node.args)
        return tree.Call(self.module, start, self.take(")") + 1, function, arguments)

    def _Subscript(self, node: cst.Subscript) -> Node:
        value = self.expression(node.value)
        start = self.outer_start
        self.take("[")
        items = [self.index(node.slice[0].slice)]
        first = self.outer_start
        items += [self.index(element.slice) for element in node.slice[1:]]
        index = items[0]
        has_comma = isinstance(node.slice[-1].comma, cst.Comma)
        if has_comma:
            self.take(",")
        if has_comma or len(items) > 1 or isinstance(index, tree.Starred):
            index = tree.Collection(self.module, first, self.cursor, "tuple", items)
        return tree.Subscript(self.module, start, self.take("]") + 1, value, index)

    def index(self, node: Any) -> Node:
        if isinstance(node, cst.Index):
            return self.starred(node.value) if node.star else self.expression(node.value)
        lower = self.optional(node.lower)
        colon = self.take(":")
        start = self.outer_start if lower else colon
        upper = self.optional(node.upper)
        if isinstance(node.second_colon, cst.Colon):
            self.take(":")
        step = self.optional(node.step)
        self.outer_start = start
        return tree.Slice(self.module, start, self.cursor, lower, upper, step)

    def starred(self, node: cst.BaseExpression) -> Node:
        start = self.take("*")
        value = self.expression(node)
        self.outer_start = start
        return tree.Starred(self.module, start, self.cursor, value)

    def _StarredElement(self, node: cst.StarredElement) -> Node:
        return self.starred(node.value)

    # Literals

    def constant(self, token: str, value: object) -> tree.Constant:
        return tree.Constant(self.module, self.take(token), self.cursor, value)

    def _Integer(self, node: cst.Integer) -> Node:
        value = int(node.value, 0) if len(node.value) < _MAX_DIGITS else ...
        return self.constant(node.value, value)

    def _Float(self, node: cst.Float) -> Node:
        return self.constant(node.value, float(node.value))

    def _Imaginary(self, node: cst.Imaginary) -> Node:
        return self.constant(node.value, ...)

    def _Ellipsis(self, node: cst.Ellipsis) -> Node:
        return self.constant("...", ...)

    def _SimpleString(self, node: cst.SimpleString) -> tree.Constant:
        token = node.value
        opening = token.index(token[-1])
        prefix = token[:opening].lower()
        width = 3 if token.startswith(token[-1] * 3, opening) else 1
        value = ... if "b" in prefix else _unescape(token[opening + width : -width], prefix)
        return self.constant(token, value)

    def _FormattedString(self, node: cst.FormattedString) -> tree.FString:
        start = self.take(node.start)
        parts = self.string_parts(node.parts, node.start.lower())
        self.cursor += len(node.end)
        return tree.FString(self.module, start, self.cursor, parts)

    _TemplatedString = _FormattedString

    def string_parts(self, nodes: Sequence[Any], prefix: str) -> list[Node]:
        parts: list[Node] = []
        for node in nodes:
            start = self.cursor
            if hasattr(node, "expression"):
                value = self.after("{", node.expression)
                if node.format_spec is not None:
                    self.take(":")
                    self.string_parts(node.format_spec, prefix)
                end = self.take("}") + 1
                parts.append(tree.Formatted(self.module, start, end, value))
            else:
                self.cursor += len(node.value)
                text = _unescape(node.value.replace("{{", "{").replace("}}", "}"), prefix)
                parts.append(tree.Constant(self.module, start, self.cursor, text))
        return parts

    def _ConcatenatedString(self, node: cst.ConcatenatedString) -> Node:
        pieces: list[Any] = []
        rest: cst.BaseExpression = node
        while isinstance(rest, cst.ConcatenatedString):
            pieces.append(self.expression(rest.left))
            rest = rest.right
        pieces.append(self.expression(rest))
        start = pieces[0].start
        if any(isinstance(piece, tree.FString) for piece in pieces):
            parts = [part for piece in pieces for part in getattr(piece, "parts", [piece])]
            return tree.FString(self.module, start, self.cursor, parts)
        values = [piece.value for piece in pieces]
        is_bytes = ... in values
        return tree.Constant(self.module, start, self.cursor, ... if is_bytes else "".join(values))

    # Operators

    def binary(self, node: cst.BinaryOperation | cst.BooleanOperation) -> Node:
        left = self.expression(node.left)
        start = self.outer_start
        operator = self.operator(node.operator)
        right = self.expression(node.right)
        kind = tree.BinOp if type(node) is cst.BinaryOperation else tree.BoolOp
        return kind(self.module, start, self.cursor, left, operator, right)

    _BinaryOperation = _BooleanOperation = binary

    def _UnaryOperation(self, node: cst.UnaryOperation) -> Node:
        operator = OPERATORS[type(node.operator).__name__]
        start = self.take(operator)
        operand = self.expression(node.expression)
        return tree.UnaryOp(self.module, start, self.cursor, operator, operand)

    def _Comparison(self, node: cst.Comparison) -> Node:
        left = self.expression(node.left)
        start = self.outer_start
        operators, comparators = [], []
        for target in node.comparisons:
            operators.append(self.operator(target.operator))
            comparators.append(self.expression(target.comparator))
        return tree.Compare(self.module, start, self.cursor, left, operators, comparators)

    def _IfExp(self, node: cst.IfExp) -> Node:
        body = self.expression(node.body)
        start = self.outer_start
        test = self.after("if", node.test)
        orelse = self.after("else", node.orelse)
        return tree.IfExp(self.module, start, self.cursor, body, test, orelse)

    def _NamedExpr(self, node: cst.NamedExpr) -> Node:
        target = self.expression(node.target)
        value = self.after(":=", node.value)
        return tree.NamedExpr(self.module, target.start, self.cursor, target, value)

    def _Lambda(self, node: cst.Lambda) -> Node:
        start = self.take("lambda")
        parameters = self.parameters(node.params)
        has_yield = self.has_yield
        body = self.after(":", node.body)
        self.has_yield = has_yield
        return tree.Lambda(self.module, start, self.cursor, parameters, body)

    def _Yield(self, node: cst.Yield) -> Node:
        start = self.take("yield")
        self.has_yield = True
        if isinstance(node.value, cst.From):
            source = self.after("from", node.value.item)
            return tree.Yield(self.module, start, self.cursor, source, True)
        value = self.optional(node.value)
        return tree.Yield(self.module, start, self.cursor, value, False)

    def _Await(self, node: cst.Await) -> Node:
        start = self.take("await")
        value = self.expression(node.expression)
        return tree.Await(self.module, start, self.cursor, value)

    # Collections

    def element(self, node: cst.BaseElement) -> Node:
        return self.expression(node if isinstance(node, cst.StarredElement) else node.value)

    def _Tuple(self, node: cst.Tuple) -> Node:
        items = [self.element(first) for first in node.elements[:1]]
        start = self.outer_start
        items += [self.element(element) for element in node.elements[1:]]
        if items and isinstance(node.elements[-1].comma, cst.Comma):
            self.take(",")
        return tree.Collection(self.module, start, self.cursor, "tuple", items)

    def collection(self, node: cst.List | cst.Set) -> Node:
        kind, brackets = ("list", "[]") if type(node) is cst.List else ("set", "{}")
        start = self.take(brackets[0])
        items = [self.element(element) for element in node.elements]
        return tree.Collection(self.module, start, self.take(brackets[1]) + 1, kind, items)

    def _List(self, node: cst.List | cst.Set) -> Node:
        return self.collection(node)

    _Set = collection

    def pair(self, node: Any) -> tree.Pair:
        key = self.optional(getattr(node, "key", None))
        start = self.outer_start if key else self.take("**")
        value = self.expression(node.value)
        return tree.Pair(self.module, start, self.cursor, key, value)

    def _Dict(self, node: cst.Dict) -> Node:
        start = self.take("{")
        items = [self.pair(element) for element in node.elements]
        return tree.Dict(self.module, start, self.take("}") + 1, items)

    def generators(self, node: cst.CompFor | None) -> list[tree.Generator]:
        clauses = []
        while node:
            start = self.keyword("for", node.asynchronous)
            target = self.expression(node.target)
            source = self.after("in", node.iter)
            tests = [self.after("if", condition.test) for condition in node.ifs]
            clauses.append(tree.Generator(self.module, start, self.cursor, target, source, tests))
            node = node.inner_for_in
        return clauses

    def keyword(self, word: str, asynchronous: cst.Asynchronous | None) -> int:
        start = self.take("async" if asynchronous else word)
        if asynchronous:
            self.take(word)
        return start

    def _GeneratorExp(self, node: cst.GeneratorExp) -> Node:
        element = self.expression(node.elt)
        start = self.outer_start
        clauses = self.generators(node.for_in)
        return tree.Comprehension(self.module, start, self.cursor, "generator", element, clauses)

    def comprehension(self, node: Any) -> Node:
        kind = {"ListComp": "list", "SetComp": "set"}.get(type(node).__name__, "dict")
        start = self.take("[" if kind == "list" else "{")
        element = self.pair(node) if kind == "dict" else self.expression(node.elt)
        clauses = self.generators(node.for_in)
        end = self.take("]" if kind == "list" else "}") + 1
        return tree.Comprehension(self.module, start, end, kind, element, clauses)

    _ListComp = _SetComp = _DictComp = _StarredDictComp = comprehension


def _unescape(body: str, prefix: str) -> str:
    if "\\" not in body or "r" in prefix:
        return body
    return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape", "replace"), body)
