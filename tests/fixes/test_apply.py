import codecs
import json
import random
import subprocess

import nbformat
import pytest

from mxlint.findings import Edit, Fix, Span
from mxlint.fixes.apply import apply_fixes
from mxlint.fixes.diff import unified_diff
from mxlint.fixes.rewrite import splice
from mxlint.source.document import read_document
from mxlint.source.text import normalise


def fix(*edits, path="a.py"):
    return Fix("a fix", tuple(Edit(Span(path, start, end), text) for start, end, text in edits))


def run(data, *fixes, path="a.py"):
    outcome = apply_fixes(fixes, {path: read_document(path, data)}.__getitem__)
    new = outcome.documents.get(path)
    return new.data if new else data, outcome


@pytest.mark.parametrize(
    "form",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.rstrip("\n").encode(),
        lambda text: text.replace("\n", "\r\n").rstrip().encode(),
        lambda text: b"# coding: latin-1\n" + text.encode("latin-1"),
        lambda text: b"# coding: gbk\n" + text.encode("gbk"),
        lambda text: b"\x0c\n" + text.encode(),
    ],
)
def test_a_file_keeps_its_form(form):
    data = form("s = 'é'\nnet.hybridize()\n")
    end = len(read_document("a.py", data).text)
    result, _ = run(data, fix((end - 2, end - 2, "static_alloc=True"), (end, end, "a\nb\n")))
    assert result == form("s = 'é'\nnet.hybridize(static_alloc=True)\na\nb\n")


def test_random_edits_mean_the_same_under_any_line_ends():
    rng = random.Random(1)
    for _ in range(2000):
        raw = "".join(
            rng.choices(["a", "中", "😀", "\f", "\n", "\r\n", "\r"], k=rng.randint(1, 20))
        )
        text = normalise(raw)
        cuts = sorted(rng.choices(range(len(text)), k=4))
        edits = fix(
            *((a, b, rng.choice(["", "x", "x\n", "\n"])) for a, b in (cuts[:2], cuts[2:]))
        ).edits
        expected = text
        for (_, start, end), new in reversed(edits):
            expected = expected[:start] + new + expected[end:]
        result = splice(raw, edits)
        assert normalise(result if raw[-1] in "\r\n" else result + "\r\n") == expected
        assert splice(raw, []) == raw
        assert result.startswith(raw[: cuts[0]].rstrip("\r\n"))


def test_mixed_line_ends_stay_line_by_line():
    assert run(b"a\r\nb\nc\r\n", fix((3, 3, "\nx")))[0] == b"a\r\nb\nx\nc\r\n"


def test_a_shared_edit_is_made_once_and_both_fixes_count():
    shared = (0, 0, "import b\n")
    result, outcome = run(b"a\nc\n", fix(shared, (0, 1, "x")), fix(shared, (2, 3, "y")))
    assert (result, len(outcome.applied)) == (b"import b\nx\ny\n", 2)


@pytest.mark.parametrize("second", [(2, 4, "z"), (1, 1, "z"), (0, 3, "z"), (5, 5, "z\n")])
def test_a_conflicting_fix_waits_whole(second):
    first = fix((0, 3, "x"), (5, 5, "y\n"))
    result, outcome = run(b"abcd\ne\n", first, fix(second, (5, 6, "w")))
    assert (result, outcome.applied, outcome.refused) == (b"xd\ny\ne\n", [first], [])


def test_insertions_of_one_fix_keep_their_order_and_their_brackets():
    wrap = fix((0, 0, "g("), (0, 0, "f("), (1, 1, ")"), (1, 1, ")"))
    assert run(b"a\n", wrap)[0] == b"g(f(a))\n"


def test_fixes_that_only_break_together_take_turns():
    outer, inner = fix((0, 0, "f("), (3, 3, ")")), fix((2, 2, "g("), (3, 3, ")"))
    result, outcome = run(b"a+b\n", outer, inner)
    assert (result, outcome.refused) == (b"f(a+b)\n", [])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (fix((0, 1, "(")), "syntax error"),
        (fix((0, 1, "return")), "would not compile"),
        (fix((0, 1, "a")), "changes nothing"),
        (fix((0, 2, "x"), (1, 3, "y")), "overlap"),
        (fix((0, 1, "x"), (90, 99, "y")), "outside the file"),
    ],
)
def test_a_bad_fix_holds_back_no_other(bad, reason):
    result, outcome = run(b"a\nb\n", bad, fix((2, 3, "c")))
    assert result == b"a\nc\n"
    assert [(each, reason in why) for each, why in outcome.refused] == [(bad, True)]


def test_a_refused_fix_makes_way_for_its_rival():
    assert run(b"a\n", fix((0, 1, "(")), fix((0, 1, "b")))[0] == b"b\n"


@pytest.mark.parametrize(
    ("data", "text", "reason"),
    [
        (b"# coding: cp932\ns = '\x87\x90'\n", "a\n", "bytes outside"),
        (b"# coding: latin-1\n", "中\n", "cannot be written"),
        (b"# coding: latin-1\n", "a\nb\n", "coding"),
    ],
)
def test_encodings_are_never_disturbed(data, text, reason):
    result, outcome = run(data, fix((0, 0, text)))
    assert result == data
    assert reason in outcome.refused[0][1]


def test_a_fix_over_two_files_is_whole_or_nothing():
    documents = {name: read_document(name, b"a\n") for name in ("a.py", "b.py")}
    both = Fix("both", fix((0, 1, "x")).edits + fix((0, 1, "("), path="b.py").edits)
    assert apply_fixes([both], documents.__getitem__).documents == {}


@pytest.mark.parametrize(
    "data", [b"a\nb\n", b"a\r\nb\r\n", b"a\rb\r", b"a\rb\n", b"a\nb", codecs.BOM_UTF8 + b"a\nb\n"]
)
def test_git_applies_the_diff(tmp_path, data):
    (tmp_path / "a b.py").write_bytes(data)
    result, outcome = run(data, fix((2, 3, "c\nd")))
    diff = unified_diff(read_document("a.py", data), outcome.documents["a.py"], "a b.py")
    subprocess.run(["git", "apply", "-p0"], input=diff.encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "a b.py").read_bytes() == result


def notebook(*sources, as_lines=True, **layout):
    cells = [nbformat.v4.new_markdown_cell("é", id="title")]
    for index, source in enumerate(sources):
        cells.append(nbformat.v4.new_code_cell(source, id=f"c{index}"))
        cells[-1]["source"] = source.splitlines(keepends=True) if as_lines else source
    return json.dumps({**nbformat.v4.new_notebook(), "cells": cells}, **layout).encode()


def run_on_notebook(data, old, new):
    start = read_document("a.ipynb", data).text.index(old)
    edit = (start + len(old), start + len(old), new[1:]) if new[0] == "+" else None
    return run(data, fix(edit or (start, start + len(old), new), path="a.ipynb"), path="a.ipynb")


@pytest.mark.parametrize(
    "layout",
    [{}, {"indent": 1, "ensure_ascii": False}, {"indent": "\t"}, {"indent": 2, "as_lines": False}],
)
def test_an_insertion_at_the_end_of_a_cell_stays_in_it(layout):
    data = notebook("%ls\nnet = f('é')", "net(x)", **layout)
    result, _ = run_on_notebook(data, "')\n", "+net.hybridize('é')\n")
    assert result == notebook("%ls\nnet = f('é')\nnet.hybridize('é')", "net(x)", **layout)
    nbformat.validate(json.loads(result))


def test_a_notebook_keeps_its_escapes_and_line_ends():
    def form(source):
        data = notebook(source, indent=1).replace(b"<", b"\\u003c")
        return codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n")

    assert run_on_notebook(form("a < b\nc\n"), "c\n", "d\ne\n")[0] == form("a < b\nd\ne\n")


def test_a_notebook_is_diffed_by_cell():
    data = notebook("a", "b\nc")
    new = run_on_notebook(data, "c", "d")[1].documents["a.ipynb"]
    assert unified_diff(read_document("a.ipynb", data), new, "a.ipynb") == (
        "--- a.ipynb:cell 3\n+++ a.ipynb:cell 3\n@@ -1,2 +1,2 @@\n b\n-c\n+d\n"
    )


@pytest.mark.parametrize(
    ("sources", "old", "new", "reason"),
    [
        (["a\n%ls\nb"], "a\n   \nb", "c", "magic"),
        (["a", "b"], "a\n\nb", "c", "outside its cell"),
        (["a"], "a", "(", "break a cell"),
        (["%%time\na"], "", "+import b\n", "cell magic"),
    ],
)
def test_notebook_edits_that_are_refused(sources, old, new, reason):
    data = notebook(*sources)
    result, outcome = run_on_notebook(data, old, new)
    assert result == data
    assert reason in outcome.refused[0][1]
