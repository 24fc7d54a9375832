import codecs
import importlib
import inspect
import json
import random

import pytest

from mxlint.findings import Edit, Span
from mxlint.fixes.rewrite import rewrite
from mxlint.source import serial
from mxlint.source.document import Unreadable, read_document
from mxlint.source.parse import parse


def content(*sources, **metadata):
    cells = [{"cell_type": "markdown", "source": ["# Title"]}]
    cells += [{"cell_type": "code", "source": each.splitlines(keepends=True)} for each in sources]
    return {"cells": cells, "metadata": metadata, "nbformat": 4}


def read(notebook, encoding="utf-8"):
    return read_document("a.ipynb", json.dumps(notebook, indent=1).encode(encoding))


def statements(document):
    assert len(document.text) == len(document.source)
    return [" ".join(node.text.split()) for node in parse(document).body]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("%matplotlib inline\n!ls 'a \\\n  b\na?\n?a\na.b??\nc", ["c"]),
        ("for a in b:\n    !echo (\n    !w\nc", ["for a in b: pass 0", "c"]),
        ("a = !ls\nb, c = %magic x", ["a = ...", "b, c = ..."]),
        ("%time y = f(\n  1)", ["0", "y = f( 1)"]),
        ("y = %timeit -n 10 -r3 -o f(x)", ["y = f(x)"]),
        ("%time for a in b: c", []),
        ("a = (b\n% c\n!= d)", ["a = (b % c != d)"]),
        ("a = b \\\n% c", ["a = b \\ % c"]),
        ('a = """\n%b\n!c"""\nd = e % f  # g?', ['a = """ %b !c"""', "d = e % f"]),
        ("print('a) = %d' % b)\nc['= !'] = !ls", ["print('a) = %d' % b)", "c['= !'] = ..."]),
        ("%%time\na", ["a"]),
        ("%%bash\nls -l (", []),
        ("# Download\n\n%%bash\nls -l (", []),
        ("# Timed\n%%time\na", ["a"]),
        ("pip install mxnet", []),
        ("time = 1\nls (a)", ["time = 1", "ls (a)"]),
        ("await a", ["await a"]),
        ("  a\n  b", ["if True: a b"]),
        ("a\r\nb\r\n", ["a", "b"]),
    ],
)
def test_ipython_syntax(source, expected):
    document = read(content(source))
    assert (statements(document), document.problems) == (expected, ())


@pytest.mark.parametrize("name", ["argparse", "logging", "optparse", "pydoc"])
def test_plain_python_is_never_masked(name):
    source = inspect.getsource(importlib.import_module(name))
    assert read(content(source)).text == source


def test_the_module_runs():
    document = read(content("a = 1\n%ls", "from __future__ import division", "  %time b = a / 2"))
    scope = {}
    exec(document.text, scope)
    assert scope["b"] == 0.5


def test_positions_count_all_cells_and_lines_within_each():
    document = read(content("a", "", "%ls\n%time b"))
    offset = document.text.index("b")
    assert document.position(offset) == (2, 7, 4)
    assert document.offset(document.position(offset)) == offset
    assert document.line_at(offset) == "%time b"
    assert document.raw.split("\n")[document.file_line(offset) - 1].strip() == '"%time b"'


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("x\nprint 'a' b", "syntax error"),
        ("x\n'''", "syntax error"),
        ("x\ny \\", "backslash"),
        ("x\n" + "a+" * 9000 + "a", "too deep"),
        ("x\n\0", "not text"),
    ],
    ids=lambda value: value[:12],
)
def test_a_broken_cell_hides_nothing_else(broken, cause):
    document = read(content("a", broken, "b"))
    [problem] = document.problems
    assert cause in problem.cause
    assert (problem.position.cell, problem.position.line) == (3, 2)
    assert statements(document) == ["a", "b"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_notebooks_saved_by_other_tools(encoding):
    document = read(content("a"), encoding)
    assert statements(document) == ["a"]
    assert document.encoding.encode(document.raw) == document.data


def test_format_3_and_a_source_in_one_string():
    old = {"worksheets": [{"cells": [{"cell_type": "code", "input": "a\nb"}]}], "nbformat": 3}
    assert statements(read(old)) == ["a", "b"]


def test_format_3_lines_may_lack_their_ends():
    cell = {"cell_type": "code", "input": ["a", "", "if b:", "    c"]}
    document = read({"worksheets": [{"cells": [cell]}], "nbformat": 3})
    assert (statements(document), document.problems) == (["a", "if b: c"], ())
    offset = document.text.index("c")
    assert document.raw.split("\n")[document.file_line(offset) - 1].strip() == '"    c"'
    fixed = rewrite(document, [Edit(Span("a.ipynb", offset, offset), "d\n    ")])
    [new] = json.loads(fixed.raw)["worksheets"][0]["cells"]
    assert new["input"] == ["a", "", "if b:", "    d", "    c"]


def test_the_tree_knows_where_cells_start_also_from_the_cache():
    document = read(content("a", "b\nc"))
    module = serial.load(serial.dump(parse(document)), document.path, document.text)
    assert module.cell_starts == (module.body[0].start, module.body[1].start)


def test_other_languages_and_new_files_have_no_code():
    assert read(content("a <- b c", kernelspec={"language": "R"})).text == ""
    assert read_document("a.ipynb", codecs.BOM_UTF8).text == ""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"cells": [\n<<<<<<< HEAD\n', "merge conflict"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b'{"cells": [', "invalid JSON"),
        (b"[" * 200_000, "nests too deeply"),
        (b"{}", "no list of cells"),
        (b'{"cells": [{"cell_type": "code", "source": [1]}]}', "cell 1 is not text"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_no_notebook(data, cause):
    with pytest.raises(Unreadable, match=cause):
        read_document("a.ipynb", data)


def test_fuzzed_cells_always_give_a_module_with_true_positions():
    rng = random.Random(5)
    pieces = ["\n", "\n", "\r\n", " ", "%", "%%", "!", "?", "a", "a = ", "%time ", "%%time\n"]
    pieces += ["(", ")", "'", '"""', "\\", "#", "if a:", "\t", "\f", "é", "\u2028", "@a\n"]
    for _ in range(150):
        sources = ["".join(rng.choices(pieces, k=rng.randint(0, 6))) for _ in range(30)]
        document = read(content(*sources, "last"))
        last = parse(document).body[-1]
        assert (last.text, document.position(last.start)) == ("last", (1, 1, 32)), sources
        assert len(document.text) == len(document.source)


def test_fuzzed_json_is_read_or_refused():
    rng = random.Random(6)
    data = json.dumps(content("a", "b\nc", kernelspec={"language": "python"})).encode()
    refused = 0
    for _ in range(2000):
        start = rng.randrange(len(data))
        filler = rng.choice([b"", b"null", b"[]", b"{}", b'"', b"1", b"\xff", b"\0", b"\\ud800"])
        try:
            document = read_document("a.ipynb", data[:start] + filler + data[start + len(filler) :])
        except Unreadable as error:
            refused += bool(error.cause)
        else:
            assert len(document.text) == len(document.source)
            assert document.file_line(0) == 1
    assert 500 < refused < 2000
