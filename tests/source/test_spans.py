"""The slim tree against the standard library's `ast`, as an independent witness."""

import ast
import os
import sys
import warnings
from collections import Counter
from itertools import accumulate

import pytest

from mxlint.source import serial, tree
from mxlint.source.document import document_from_text, read_document
from mxlint.source.parse import parse

KINDS = {
    **dict.fromkeys(["Tuple", "List", "Set"], "Collection"),
    **dict.fromkeys(["ListComp", "SetComp", "DictComp", "GeneratorExp"], "Comprehension"),
    **dict.fromkeys(["Pass", "Break", "Continue", "Raise", "Delete", "Global"], "Simple"),
    **dict.fromkeys(["Nonlocal", "TypeAlias"], "Simple"),
    "JoinedStr": "FString",
    "YieldFrom": "Yield",
    "TryStar": "Try",
    "ExceptHandler": "Clause",
    "alias": "Alias",
    "keyword": "Argument",
}
NOT_KEPT = {"annotation", "returns", "type_params", "pattern"}


def expected_facts(text):
    lines = [line.encode() for line in text.split("\n")]
    starts = list(accumulate((len(line) + 1 for line in text.split("\n")), initial=0))

    def offset(line, column):
        return starts[line - 1] + len(lines[line - 1][:column].decode())

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pending = list(ast.parse(text).body)
    for node in pending:
        name = type(node).__name__
        kind = KINDS.get(name, name.removeprefix("Async"))
        if name == "AnnAssign":
            kind = "Assign" if node.value else "Simple"
        if isinstance(node, ast.stmt | ast.expr | ast.ExceptHandler | ast.alias | ast.keyword):
            start = offset(node.lineno, node.col_offset)
            end = offset(node.end_lineno, node.end_col_offset)
            if isinstance(node, ast.stmt | ast.ExceptHandler):
                end = start + len(text[start:end].removesuffix(";").rstrip())
            value = node.value if name == "Constant" else None
            value = ... if isinstance(value, bytes | complex) else value
            if name == "GeneratorExp":  # `ast` lends it the parentheses of its call.
                start = end = None
            yield kind, start, end, repr(value)
        if name in ("JoinedStr", "TypeAlias") or (name == "AnnAssign" and not node.value):
            continue
        for field, value in ast.iter_fields(node):
            if field not in NOT_KEPT:
                values = value if isinstance(value, list) else [value]
                for child in values:
                    is_group = name == "Delete" and isinstance(child, ast.Tuple | ast.List)
                    if is_group and len(values) == 1:
                        pending += child.elts
                    elif isinstance(child, ast.AST):
                        pending.append(child)


def actual_facts(module):
    pending = list(module.body)
    flattened = set()  # `ast` makes one node of `a and b and c`.
    for node in pending:
        kind = type(node).__name__
        if kind == "BoolOp" and type(node.left) is tree.BoolOp and node.left.start == node.start:
            flattened.update([node.left] if node.left.op == node.op else [])
        start, end = node.start, node.end
        if kind == "Argument" and node.star == "*":
            kind = "Starred"
        if getattr(node, "kind", None) == "generator":
            start = end = None
        unmatched = (
            kind in ("Pair", "Generator", "Parameter", "WithItem")
            or (kind == "Argument" and not node.keyword and not node.star)
            or node in flattened
            or (kind == "Clause" and node.text.startswith("case"))
        )
        if not unmatched:
            yield kind, start, end, repr(node.value if kind == "Constant" else None)
        if kind != "FString" and not (kind == "Simple" and node.kind in ("global", "nonlocal")):
            pending += node.children()


def shape(module):
    pending = list(module.body)
    for node in pending:
        assert node.module is module
        pending += node.children()
        yield type(node), [repr(getattr(node, name)) for name in node.__match_args__[1:]]


def assert_matches_ast(document):
    module = parse(document)
    expected, actual = Counter(expected_facts(document.text)), Counter(actual_facts(module))
    assert (list(expected - actual)[:3], list(actual - expected)[:3]) == ([], [])
    return module


TRICKY = [
    "a = 1  # a = (b)\nb = (  # ( b\n  (b)  # )\n) + -(-b)\n",
    "s = 'é中😀#'; f(s, '#', k='''\n# no comment\n''')\n",
    "try:\n    pass\nexcept (A, B)  :\n    e(e)\nexcept E as a  :\n    a;\nelse: e\nfinally: f\n",
    "\fif i:\n\ti\nelif e: e\nelse:\n\f\tl\n# last \\\n",
    "x[:], x[::], x[(a):(b), ::c], x[a,], x[(a, b)], x[lambda: 1:2], x[...], x[{1: 2}:]\n",
    "def f(a, /, b=(1), *, c: (int) = -1, **k) -> -1:\n    (yield)\n    yield from (r)\n",
    "def f(a=2*3, *b: int, c=[*d], **e): return *a, b,\n",
    "def f(*, a=(*b,)): lambda *, c=[*d], **e: (e)\n",
    "@(d)\n@e.f\nasync def d():\n    async with (a as s, (b)): await (w)\n    async for f in i:r\n",
    "class c((b), *a, metaclass=m, **k): (c).c\nclass D(): ()\n",
    "from . import (a as s,  # b\n b)\nfrom ...m . n import *\n...\nimport a . b as a, i\n(x)\n",
    "[(i) async for i, f in n if f if i for o in r], {**a, (k): v}, {*s}, {k: v for k in v}\n",
    "f((x for x in y), (z)); f(x for x in (y)); ((a, b)), (), ((),)\n",
    "n not in i is not s < t != -1 if (i) else not e and (a or o)\n",
    "x -= -1; x **= 2; x: int; y: (a) = 0x_f, 1_0.5e3, 1j, .5, b'a' b'b', 00\n",
    "f'{a!r:#>{w}} {{#}} \\N{BULLET}'[0] if 0 else 0\n",
    "('a\\n'  # 'b'\n 'b' r'\\n' '\\x41\\101\\u00e9\\q\\\n', u'', '''''', f'{x=}' 'y')\n",
    "match (m):\n    case {'a': [], **r} | [_, *r] as a if a: [x] = y\n    case C(k=(1)): (c)\n",
    "del a, (b), c[0]\ndel (a, b)\nglobal g, l\nraise (r) from f\nassert (a), s\n",
    "while (w := 1): break\nelse: pass\nwith (a), (b) as (c, d): pass\nwith (a, b): (c)\n",
    "\\\na = '''\n\tb'''\nif a:\n  \\\n    b\n  c\n",
    "x = 1 + \\\n    2\nx = y = *z, (w)\n",
]
if sys.version_info >= (3, 12):
    TRICKY += ["type t[T: (int), *U] = (t)\ndef f[T](a): f'{'#' + f'{a}'}'; (a)\n"]


@pytest.mark.parametrize("text", TRICKY)
def test_tricky_forms_match_ast(text):
    module = assert_matches_ast(document_from_text("a.py", text))
    assert list(shape(serial.load(serial.dump(module), "a.py", text))) == list(shape(module))


@pytest.mark.parametrize("name", ["argparse", "dataclasses", "asyncio/tasks"])
def test_standard_library_matches_ast(name):
    assert_matches_ast(read_document(os.path.join(os.path.dirname(ast.__file__), name + ".py")))


def test_long_text_is_cut_only_between_statements():
    unit = 's = """\n' + "def f():\n" * 900 + '"""\n@d\ndef g(): pass\nif a:\n  b\nelse:\n  c\n'
    assert_matches_ast(document_from_text("a.py", unit * 20))


def only(text):
    return parse(document_from_text("a.py", text)).body[0]


def test_formatted_string_parts():
    parts = only("'a' f'{{\\t{x!r}{(y):#>{w}}' 'z'").value.parts
    assert [part.text for part in parts] == ["'a'", "{{\\t", "{x!r}", "{(y):#>{w}}", "'z'"]
    assert parts[1].value == "{\t"
    assert [part.value.id for part in parts[2:4]] == ["x", "y"]


def test_arguments_include_their_parentheses():
    arguments = only("f((a), k=(b), *(c))").value.args
    assert [argument.text for argument in arguments] == ["(a)", "k=(b)", "*(c)"]
    assert only("f(x for x in y)").value.args[0].value.text == "x for x in y"


def test_only_its_own_yield_makes_a_generator():
    outer = only("def f():\n  def g(): yield\n  lambda: (yield)\n")
    assert (outer.is_generator, outer.body[0].is_generator) == (False, True)


def test_parameter_kinds_and_captures():
    parameters = only("def f(a, /, b, *c, d, **e): pass").params
    assert [parameter.kind for parameter in parameters] == ["", "", "*", "keyword", "**"]
    match = only("match m:\n  case {'k': [a, *b], **c} as d: pass\n  case _: pass")
    assert [case.names for case in match.cases] == [["a", "b", "c", "d"], []]


def test_syntax_newer_than_the_running_python():
    function = only("def f[T](a: T):\n    return f'{a['k']}'\n")
    assert isinstance(function.body[0].value.parts[0].value, tree.Subscript)
