import dataclasses
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from mxlint import api
from mxlint.findings import Edit, Span
from mxlint.fixes.rewrite import EditRefused, rewrite
from mxlint.source import serial, tree
from mxlint.source.document import document_from_text
from mxlint.source.parse import check_syntax, parse

TRAINING = """\
import mxnet as mx
from mxnet.gluon import nn

net = nn.HybridSequential()
net.add(nn.Dense(8), nn.Dense(2))
net.initialize()
for step in range(1000L):
	out = net(mx.nd.ones((4, 4)))
        if step <> 0:
            print "step", `step`,
try:
    print >>sys.stderr, out.asnumpy()
except NameError, error:
    raise SystemExit, error
"""


def tree_of(text):
    return parse(document_from_text("a.py", text))


def meaning(value):
    """A tree without its offsets."""
    if isinstance(value, list):
        return list(map(meaning, value))
    if not isinstance(value, tree.Node):
        return value
    names = [each.name for each in dataclasses.fields(value)[3:] if each.name != "name_start"]
    return type(value).__name__, [meaning(getattr(value, name)) for name in names]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("print a, (b), 'c' % d,", "print(a, b, 'c' % d)"),
        ("if a: print'x'; print y  # print z", "if a: print('x'); print(y)"),
        ("print \\\n  a", "print(a)"),
        ("print a\nprint ('b') % c\nprint(d)", "print(a)\nprint('b' % c)\nprint(d)"),
        ("print a\nprint >>f", "print(a)\nprint(file=f)"),
        ("print a\n_, b", "print(a)\n_, b"),
        ("exec 'print a'", "exec('print a')"),
        ("try: a\nexcept E, e: b", "try: a\nexcept E as e: b"),
        ("try: a\nexcept (E, m.F), e: b, c", "try: a\nexcept (E, m.F) as e: b, c"),
        ("raise E, 'x' % (a, b)", "raise E from 'x' % (a, b)"),
        ("f(0777, 10L, 0xFl, 0, 0.5, 1e-05, 00.1, a07)", "f(511, 10, 15, 0, 0.5, 1e-05, 0.1, a07)"),
        ("a = ur'\\d' + 'ur'", "a = r'\\d' + 'ur'"),
        ("a = `b` + '`' + `f(`c`)`", "a = repr(b) + '`' + repr(f(repr(c)))"),
        ("a <> b", "a != b"),
        ("if a:\n        b\n\tc", "if a:\n b\n c"),
    ],
)
def test_python_2_means_what_its_python_3_form_means(old, new):
    module = tree_of(old)
    assert meaning(module.body) == meaning(tree_of(new).body)
    assert module.is_python2 and not tree_of(new).is_python2
    assert serial.load(serial.dump(module), "a.py", module.text).is_python2
    check_syntax(document_from_text("a.py", old))


def test_spans_are_those_of_the_original_text():
    [statement] = tree_of("print >>f, (a), `b`, ur'c', 010,  # d").body
    assert statement.text == "print >>f, (a), `b`, ur'c', 010,"
    assert [each.text for each in statement.value.args] == ["f", "(a)", "`b`", "ur'c'", "010"]


def test_a_tuple_parameter_takes_one_argument_and_binds_its_names():
    [function] = tree_of("def f(a, (b,\n (c, d)), e=(1, 2)): return lambda (k, v): v").body
    positional = [each.name for each in function.params if not each.kind]
    assert positional == ["a", "(b,\n (c, d))", "e"]
    assert [each.name for each in function.params if each.kind] == ["b", "c", "d"]
    assert [each.name for each in function.body[0].value.params] == ["(k, v)", "k", "v"]


def test_async_may_be_a_name():
    [statement] = tree_of("f(async=x.async)").body
    [argument] = statement.value.args
    assert (argument.keyword, argument.value.attr) == ("async", "async")


def test_a_notebook_may_mix_both_syntaxes():
    cells = [{"cell_type": "code", "source": text} for text in ("print a", "f'{b}'", "print c d")]
    document = document_from_text("a.ipynb", json.dumps({"cells": cells}))
    assert [problem.position.cell for problem in document.problems] == [3]
    assert [node.text for node in parse(document).body] == ["print a", "f'{b}'"]


@pytest.mark.parametrize("line", ["f'{a}'", "[*a]", "print(a, end='')", "f(*a, b)", "return"])
def test_a_fix_that_python_2_cannot_run_is_refused(line):
    document = document_from_text("a.py", "print a\n")
    assert rewrite(document, [Edit(Span("a.py", 0, 0), "f(*a)\n")]).text == "f(*a)\nprint a\n"
    with pytest.raises(EditRefused):
        rewrite(document, [Edit(Span("a.py", 0, 0), line + "\n")])


def test_python_3_may_not_become_python_2():
    with pytest.raises(EditRefused, match="would not compile"):
        rewrite(document_from_text("a.py", "a\n"), [Edit(Span("a.py", 0, 0), "print ")])


@pytest.fixture
def fixed_training(tmp_path):
    path = tmp_path / "train.py"
    path.write_text(TRAINING)
    assert api.fix(path, select=["MX001", "MX101"], unsafe_fixes=True).fixed == 1
    return path


def test_python_2_is_fixed_and_keeps_its_syntax(fixed_training):
    lines = fixed_training.read_text().splitlines()
    assert [line for line in lines if "hybridize(" not in line] == TRAINING.splitlines()
    assert api.check(fixed_training, select=["MX001", "MX101"]).diagnostics == []


def test_the_fixed_file_compiles_in_python_2(fixed_training):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [*pyenv.glob("versions/2.7*/bin/python"), *filter(None, [shutil.which("python2.7")])]
    if not found:
        pytest.skip("Python 2.7 is not installed")
    subprocess.run([found[0], "-m", "py_compile", fixed_training], check=True)
