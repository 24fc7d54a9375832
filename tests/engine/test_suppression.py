import io
import json
import tokenize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mxlint.engine.baseline import new_findings, write_baseline
from mxlint.engine.diagnostics import PlacedNote
from mxlint.engine.errors import UsageError
from mxlint.engine.noqa import Suppressions

HEAD = "import mxnet as mx\n"


@pytest.mark.parametrize(
    ("text", "is_hidden"),
    [
        ("f()  # noqa", True),
        ("f()  #NOQA:mx101", True),
        ("f()  # type: ignore  # noqa: E501, MX101 because", True),
        ("f()  # noqa: MX1", True),
        ("f() + \\\n  g()  # noqa", True),
        ("f('''\n''')  # noqa", True),
        ("f()\n# mxlint: noqa: MX101", True),
        ("f()\n# flake8: noqa", True),
        ("f()\ng()  # flake8: noqa", False),
        ("f()\n# mxlint: noqa: MX2", False),
        ("f()  # noqa: MX102,E501", False),
        ("f('# noqa')", False),
        ("f(\n)  # noqa", False),
        ("f()  # noqas", False),
    ],
)
def test_what_a_comment_hides(text, is_hidden):
    assert Suppressions(text + "\n").hides("MX101", 0) is is_hidden


PIECES = ["'", '"', "'''", '"""', "#", "# noqa", ":", " ", "MX101", "\\", "\n", "x", "\f", "é", ","]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_only_what_python_takes_for_a_comment_is_one(text):
    text += " # noqa: MX7\n"
    unused = [code for _, code in Suppressions(text).unused()]
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO(text).readline))
    except (tokenize.TokenError, SyntaxError):
        return
    if all(token.type != tokenize.ERRORTOKEN for token in tokens):
        is_comment = any(t.type == tokenize.COMMENT and "MX7" in t.string for t in tokens)
        assert ("MX7" in unused) is is_comment


def test_noqa_can_be_left_to_the_caller(project):
    project.write({"a.py": HEAD + "mx.toy()  # noqa: MX901\n"})
    assert (project.found(), project.found(noqa=False)) == ([], ["a.py:2 MX901"])


def test_unused_noqa(project):
    lines = [
        "mx.toy()  # noqa: MX901",
        "mx.toy()  # noqa: MX901, MX902",
        "x = 1  # noqa: MX999",
        "x = 1  # noqa: MX909, E501",
        "x = 1  # noqa",
        "x = 1  # noqa: MX901, MX002",
    ]
    project.write({"a.py": HEAD + "\n".join(lines)})
    assert project.found() == []
    found = project.checker(extend_select=["MX002"]).check([project.root]).diagnostics
    assert [(each.line, each.message) for each in found] == [
        (3, "MX902 hides nothing here"),
        (4, "MX999 is no rule of mxlint"),
    ]


def test_a_baseline_survives_moved_lines_and_shows_only_new_findings(project):
    path = project.write({"a.py": HEAD + "mx.toy()\n", "b.py": HEAD + "mx.toy()\n"}).path("base")
    write_baseline(project.checker().check([project.root]), path)
    project.write({"a.py": HEAD + "\nif x:\n    mx.toy( )  # moved\nmx.toy()\ny = mx.toy()\n"})
    assert project.found(baseline=path) == ["a.py:5 MX901", "a.py:6 MX901"]
    write_baseline(project.checker().check([project.path("a.py")]), path)
    report = project.checker(baseline=path).check([project.root])
    assert (report.diagnostics, report.baselined) == ([], 4)


def test_an_entry_covers_a_finding_that_now_has_its_line_as_a_note(project):
    project.write({"a.py": HEAD + "mx.toy()\nx = mx.toy()\ny = mx.toy()\nz = mx.toy()\n"})
    report = project.checker().check([project.root])
    call, *loops = report.diagnostics
    write_baseline(report._replace(diagnostics=[call]), project.path("base"))
    noted = [each._replace(notes=(PlacedNote("", call.place),)) for each in loops[:2]]
    assert new_findings([*noted, loops[2]], project.path("base")) == [loops[2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("print('my script')", "not an mxlint baseline"),
        ("[]", "not an mxlint baseline"),
        ('{"version": 1, "findings": [{"path": "a"}]}', "it has no 'code'"),
        (json.dumps({"version": 2, "findings": []}), "has version 2"),
    ],
)
def test_another_file_is_neither_read_as_a_baseline_nor_overwritten(project, content, message):
    path = project.write({"a.py": "", "base": content}).path("base")
    with pytest.raises(UsageError, match=message):
        project.found(baseline=path)
    with pytest.raises(UsageError, match=message):
        write_baseline(project.checker().check([project.root]), path)
    assert project.read("base") == content
