"""Bindings, paths, uses and effects, on small programs."""

import textwrap

import pytest

from mxlint.analysis import syntax
from mxlint.analysis.flow import bindings, order, paths
from mxlint.analysis.flow.uses import uses_of
from mxlint.analysis.interpreter.roots import analyse
from mxlint.analysis.loops.variation import depends_on_iteration, variation
from mxlint.analysis.project import Target
from mxlint.source import tree
from mxlint.source.syntax import fill


class Alone:
    def resolve(self, importer, name, level):
        return None


def parsed(source):
    return fill(tree.Module("/program.py", textwrap.dedent(source).lstrip("\n") + "\n"))


def program_of(source):
    header = "import mxnet as mx\nfrom mxnet import nd\nimport other\n"
    return analyse(parsed(header + textwrap.dedent(source)), Alone(), Target())


def find(module, text, position=0):
    nodes = (each for each in syntax.walk(module.body) if each.text == text)
    return [each for each in nodes if not isinstance(each, tree.Argument | tree.Expr)][position]


def lines(nodes):
    return sorted({each.module.text.count("\n", 0, each.start) + 1 for each in nodes})


def test_names_follow_pythons_scopes():
    module = parsed("""
        x = 1
        class A:
            x = 2
            def f(self, y=x):
                return x
        def g():
            global x
            x = [x for x in x]
    """)
    top = bindings.binding_of(find(module, "x"))
    assert (lines(top.definitions), lines(top.references)) == ([1, 8], [5, 8])
    assert len(top.references) == 2
    assert top.is_captured


@pytest.mark.parametrize(
    ("source", "reaching"),
    [
        ("x = 1\nx = 2\nx", [2]),
        ("x = 1\nif c:\n    x = 2\nx", [1, 3]),
        ("x = 1\nfor x in c:\n    pass\nx", [1, 2]),
        ("x = 1\nwhile True:\n    x = 2\n    break\nx", [3]),
        ("x = 1\ntry:\n    x = 2\n    x = 3\nexcept E:\n    x", [1, 3, 4]),
        ("for i in c:\n    x = 1\n    break\nelse:\n    x = 2\nx", [2, 5]),
        ("def f():\n    global x\n    x = 1\nx = 2\nx = 3\nx", [3, 5]),
    ],
)
def test_definitions_reach_a_read(source, reaching):
    read = find(parsed(source), "x", -1)
    found = paths.definitions_reaching(read)
    assert lines(found) == reaching
    definitions = bindings.binding_of(read).definitions
    assert lines(each for each in definitions if read in paths.references_reached(each)) == reaching


@pytest.mark.parametrize(
    ("body", "after", "is_carried", "is_live"),
    [
        ("x = i; print(x)", "x = 0; x", False, False),
        ("print(x); x = i", "pass", True, False),
        ("x += i", "x", True, True),
        ("x = i", "def f(): return x", True, True),
    ],
)
def test_what_a_loop_carries_and_leaves(body, after, is_carried, is_live):
    module = parsed(f"x = 0\nfor i in c:\n    {body}\n{after}")
    loop, binding = module.body[1], bindings.binding_of(find(module, "x"))
    assert bool(paths.carried_read(loop, binding)) == is_carried
    assert bool(paths.read_after(loop, binding)) == is_live


ROUTES = {
    "alias": "b = a\nb.mark()",
    "tuple": "def two():\n    return 1, a\nn, b = two()\nn.other()\nb.mark()",
    "argument": "def f(n, b=None):\n    n.other()\n    b.mark()\nf(other, b=a)",
    "dictionary": "d = {'a': a, 'n': other}\nd['n'].other()\nfor k, v in d.items():\n    v.mark()",
    "aliased list": "x = []\ny = x\ny.append(a)\nx[0].mark()",
    "attribute": "class A:\n    def f(self):\n        self.b.mark()\no = A()\no.b = a\no.f()",
    "next iteration": "b = None\nfor i in range(9):\n    if b:\n        b.mark()\n    b = a",
    "skipped branch": "if False:\n    a.mark()",
    "lambda": "f = lambda: a.mark()",
}
LOST = {
    "unknown method": "other.thing().keep(a)",
    "foreign attribute": "other.value = a",
    "reflection": "globals()['a']",
    "result of a callback": "def f():\n    return a\nother.call(f)",
    "holder handed over": "class A:\n    pass\no = A()\no.b = a\nother.make()(o)",
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_value_is_followed_to_its_uses(route):
    program = program_of("a = nd.ones(3)\n" + ROUTES[route])
    found = uses_of(program, find(program.entry, "nd.ones(3)"))
    assert {(use.kind, use.name) for use in found if use.kind != "test"} == {("method", "mark")}


@pytest.mark.parametrize("route", LOST)
def test_losing_track_of_a_value_is_a_use(route):
    program = program_of("a = nd.ones(3)\n" + LOST[route])
    assert "unknown" in {use.kind for use in uses_of(program, find(program.entry, "nd.ones(3)"))}


@pytest.mark.parametrize(
    ("before", "body", "effect"),
    [
        ("v = 3", "pass", None),
        ("v = 3", "v = i", "silent"),
        ("v = 3\ndef f():\n    global v\n    v = 4", "f()", "silent"),
        ("v = 3\ndef f():\n    global v\n    v = 4\nother.later(f)", "pass", "doubt"),
        ("v = nd.ones(3)\nv[0] = 2", "w = v + 1", None),
        ("v = nd.ones(3)\nw = v[1:]", "w[0] = i", "silent"),
        ("w = nd.ones(3)\nv = w[1:]", "w += 1", "silent"),
        ("w = nd.ones(3)\nw += 1\nv = w.reshape(-1)", "w *= 2", "silent"),
        ("v = nd.ones(3)\nother.make().keep(v)", "pass", "unseen"),
        ("v = nd.ones((2, 3))\na, b = v", "a += 1", "silent"),
        ("import numpy\nv = numpy.ones(3)", "numpy.multiply(v, 2, v)", "unseen"),
        ("class A:\n    pass\na, v = A(), nd.ones(3)", "a += v", "unseen"),
    ],
)
def test_what_varies_in_a_loop(before, body, effect):
    program = program_of(f"{before}\nfor i in range(9):\n    {body}\n    v * 2")
    found = list(variation(program, find(program.entry, "v", -1), program.loops[0]))
    assert max(found, key=lambda each: each.is_obstacle).effect == effect if found else not effect


@pytest.mark.parametrize(
    ("source", "follows"),
    [
        ("a.first()\na.second()", True),
        ("a.second()\na.first()", False),
        ("for i in range(9):\n    a.second()\n    a.first()", True),
        ("def f():\n    a.second()\nf()\nother.later(f)\na.first()", True),
    ],
)
def test_what_may_run_after_an_event(source, follows):
    program = program_of("a = nd.ones(3)\n" + source)
    second = find(program.entry, "a.second()")
    assert order.may_run_after(program, second, program.find("method", "first")) == follows


@pytest.mark.parametrize(
    ("argument", "depends"),
    [("3", False), ("i", True), ("mx.gpu(0)", False), ("mx.gpu(i)", True), ("other.draw()", True)],
)
def test_a_helpers_call_depends_on_the_iteration(argument, depends):
    program = program_of(f"def f(a):\n    nd.ones(a)\nfor i in range(9):\n    f({argument})")
    made = program.find("call", "mxnet.nd.ones")[0]
    assert depends_on_iteration(program, made, program.loops[0]) == depends


@pytest.mark.parametrize(
    ("body", "varies"),
    [("print(vars(a))", False), ("vars(a)['size'] = i", True), ("a.__dict__.update(size=i)", True)],
)
def test_an_attribute_may_change_through_its_objects_dictionary(body, varies):
    setup = "class A:\n    pass\na = A()\na.size = 3\n"
    program = program_of(f"{setup}for i in range(9):\n    {body}\n    a.size * 2")
    size = find(program.entry, "a.size", -1)
    assert any(variation(program, size, program.loops[0])) == varies


KEEPS_RESULT = """
def {name}(function):
    def wrapper(*args):
        result = function(*args)
        other.keep(result)
        return result
    return wrapper
"""
PASSES_ON = KEEPS_RESULT.replace("other.keep(result)", "other.tick()")


@pytest.mark.parametrize("name", ["cache", "register", "logged"])
@pytest.mark.parametrize(("definition", "escapes"), [(KEEPS_RESULT, True), (PASSES_ON, False)])
def test_the_projects_decorator_is_judged_by_its_code(name, definition, escapes):
    assert result_escapes(definition.format(name=name), name) == escapes


@pytest.mark.parametrize(
    ("imports", "decorator", "escapes"),
    [
        ("from functools import cache", "cache", False),
        ("import functools", "functools.lru_cache(4)", False),
        ("from functools import *", "cache", False),
        ("", "mx.npx.use_np", False),
        ("from helpers import cache", "cache", True),
        ("from .helpers import register", "register", True),
        ("from helpers import *", "cache", True),
        ("", "other.register('f')", True),
    ],
)
def test_only_a_known_librarys_decorator_is_trusted_by_name(imports, decorator, escapes):
    assert result_escapes(imports, decorator) == escapes


def result_escapes(setup, decorator):
    program = program_of(f"{setup}\n@{decorator}\ndef f():\n    return nd.ones(3)\nf()")
    return any(use.kind == "unknown" for use in uses_of(program, find(program.entry, "nd.ones(3)")))
