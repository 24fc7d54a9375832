import json
import os

import pytest

from mxlint.engine.other_programs import with_other_programs
from mxlint.engine.records import Record
from mxlint.findings import Assumption, Edit, Finding, Fix, Span

LIB = "import mxnet as mx\nmx.toy()\n"


def notebook(*sources):
    cells = [{"cell_type": "code", "source": source, "metadata": {}} for source in sources]
    return json.dumps({"nbformat": 4, "metadata": {}, "cells": cells}, indent=1)


def assumptions(project, name, code="MX901"):
    """The same for the file alone and for the project, cold and warm."""
    answers = set()
    for path in (project.path(name), project.root):
        report = project.checker().check([path])
        [found] = [each for each in report.diagnostics if each.code == code]
        answers.add(found.fix.assumptions)
    [answer] = answers
    return " ".join(answer)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.py": "import lib\nf(\n"}, "a.py, which could not be parsed"),
        ({"a.py": "import b\nf(\n", "b.py": "import lib"}, "a.py, which could not be parsed"),
        ({"a.py": b"import lib\n# caf\xe9\n"}, "a.py, which could not be parsed"),
        ({"a.py": "import lib\n".encode("utf-16")}, "a.py, which could not be parsed"),
        ({"n.ipynb": notebook("import lib")[:-5]}, "n.ipynb, which could not be parsed"),
        ({"n.ipynb": notebook("x", "import lib\nf(")}, "cell 2 of n.ipynb, which could not be"),
        ({"n.ipynb": notebook("%run -i lib.py 1")}, "cell 1 of n.ipynb, which runs `%run`"),
        ({"d/n.ipynb": notebook("run ../lib")}, "cell 1 of d/n.ipynb, which runs `%run`"),
        ({"tests/test_a.py": "import lib"}, "tests/test_a.py, which is a test module"),
        ({"a.py": "import lib, pytest"}, "a.py, which is a test module"),
        ({"a.py": "import lib", ".gitignore": "a.py"}, "a.py, which is excluded"),
        (
            {"old/a.py": "import lib", "pyproject.toml": "[tool.mxlint]\nexclude = ['old']"},
            "old/a.py, which is excluded",
        ),
        ({"a.py": "import lib\n(", "b.py": "import lib\n("}, "and 1 more unchecked place"),
    ],
)
def test_an_importer_that_was_not_analysed_makes_a_fix_unsafe(project, files, expected):
    project.write({"lib.py": LIB, **files})
    assert expected in assumptions(project, "lib.py")
    assert project.checker().fix([project.path("lib.py")]).new == {}


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "import lib"},
        {"a.py": "import mxnet\nf(\n"},
        {"a.py": "import lib  # import pytest\n'unittest.TestCase'"},
        {"test_net.py": "import lib"},
        {"a.py": "import mxnet", ".gitignore": "a.py"},
    ],
)
def test_other_files_leave_it_safe(project, files):
    assert assumptions(project.write({"lib.py": LIB, **files}), "lib.py") == ""


@pytest.mark.parametrize(
    ("cell", "is_unread"),
    [
        ("f(", True),
        ("%run other.py", True),
        ("%time for x in y: net(x)", True),
        ("%%timeit net.add(layer)\npass", True),
        ("%%cython\ncdef int x", True),
        ("%store -r net", True),
        ("!echo {net.save_parameters('a')}", True),
        ("pip install a\nnet.add(layer)", True),
        ("%matplotlib inline\n!python train.py {epochs}\nnet?", False),
        ("%%bash\nls", False),
        ("%%timeit -n 3\npass", False),
        ("%time x = 1", False),
        ("pip install a", False),
    ],
)
def test_a_cell_that_may_run_unseen_code_makes_a_fix_unsafe(project, cell, is_unread):
    project.write({"n.ipynb": notebook(LIB, cell)})
    assert ("cell 2 of n.ipynb" in assumptions(project, "n.ipynb")) is is_unread


def test_the_cache_notices_a_change_to_a_masked_magic(project):
    project.write({"n.ipynb": notebook(LIB, "%cat a.py")})
    assert assumptions(project, "n.ipynb") == ""
    project.write({"n.ipynb": notebook(LIB, "%run a.py")})
    assert "%run" in assumptions(project, "n.ipynb")


def test_every_file_that_a_fix_edits_counts(project):
    project.write({"lib.py": "def f(mx):\n    mx.far()\n", "user.py": "import main\n("})
    project.write({"main.py": "import mxnet, lib\nlib.f(mxnet)\n"})
    assert "user.py" in assumptions(project, "lib.py", "MX903")


def test_an_excluded_data_set_is_not_searched(project, monkeypatch):
    project.write({f"data/{label}/0.jpg": "" for label in range(101)})
    project.write({"lib.py": LIB, "pyproject.toml": "[tool.mxlint]\nexclude = ['data']"})
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert assumptions(project, "lib.py") == ""
    assert project.path("data") in listed and project.path("data/7") not in listed


def test_an_unsafe_fix_names_other_programs_that_run_its_edits():
    edit = Edit(Span("model.py", 50, 55), "F")
    helper = Edit(Span("model.py", 30, 30), "\nimport os")
    fix = Fix("mend", (edit, helper), (Assumption("luck", "testable", program="train.py"),))
    finding = Finding("MX901", Span("train.py", 0, 1), "", "", fix=fix)
    ran = {"train.py": (40, 60), "evaluate.py": (40, 60), "prepare.py": (0, 30)}
    programs = {
        name: Record({}, [], [], {}, {}, {}, (), (), ran={"model.py": [stretch]})
        for name, stretch in ran.items()
    }
    rests_on = with_other_programs(finding, programs).fix.rests_on
    assert [each.program for each in rests_on] == ["train.py", "evaluate.py"]
