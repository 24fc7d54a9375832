"""In a large project, the importers of a few files are searched for by name."""

import json
import os

import pytest

from mxlint.engine import discovery, importers, snapshot
from mxlint.engine.discovery import Patterns

LIBRARY = "import mxnet as mx\ndef f(x):\n    mx.toy(x)\n"
EXCLUDES_OLD = "[tool.mxlint]\nexclude = ['old']"
NOTEBOOK = {
    "nbformat": 4,
    "metadata": {},
    "cells": [
        {"cell_type": "code", "source": "x = 1\nfrom pkg.lib import f\nf(0)", "metadata": {}}
    ],
}


@pytest.fixture
def large(project, monkeypatch):
    monkeypatch.setattr(snapshot, "_LARGE_PROJECT", 20)
    others = {f"other/m{n}.py": f"import mxnet\nfrom . import m{n + 1}, lib\n" for n in range(20)}
    return project.write({"pkg/__init__.py": "", "pkg/lib.py": LIBRARY, **others})


def test_only_the_file_and_what_it_touches_are_scanned(large, monkeypatch):
    scanned, facts_of = set(), snapshot.facts_of

    def counting(path, *others):
        scanned.add(os.path.basename(path))
        return facts_of(path, *others)

    monkeypatch.setattr(snapshot, "facts_of", counting)
    large.write({"main.py": "from pkg.lib import f\nf(0)\n"})
    assert large.found("pkg/lib.py") == ["pkg/lib.py:3 MX901"]
    assert scanned == {"lib.py", "main.py"}


@pytest.mark.parametrize(
    "files",
    [
        {"main.py": "import pkg.lib\npkg.lib.f(0)"},
        {"main.py": "from pkg import (a,  # unused-import (b)\n    lib)\nlib.f(0)"},
        {"main.py": "from pkg import a, \\\r\n    lib\r\nlib.f(0)"},
        {"main.py": "x = 1\nfrom pkg.lib \\\n  \\\n  import f\nf(0)"},
        {"main.py": "x = 1\rfrom pkg.lib import f\rf(0)"},
        {"main.py": "from api import f\nf(0)", "api.py": "from pkg.lib import f"},
        {"main.py": "from é import f\nf(0)", "é.py": "from pkg.lib import f"},
        {"main.py": "from pkg import f\nf(0)", "pkg/__init__.py": "from .lib import f"},
        {"pkg/main.py": "from . import f\nf(0)", "pkg/__init__.py": "from .lib import f"},
        {"main.ipynb": json.dumps(NOTEBOOK)},
        {"main.py": "import sys\ndef g():\n from lib import f\n f(0)\nsys.path.append('pkg')\ng()"},
        {"main.py": "from ..api import f\nf(0)", "../api.py": "from .project.pkg.lib import f"},
        {
            "main.py": "from api import f\nf(0)",
            "__init__.py": "",
            "../api.py": "from project.pkg.lib import f",
        },
        {
            "main.py": "from pkg import f\nf(0)",
            "pkg/__init__.py": "from .lib import f",
            "pyproject.toml": "[tool.mxlint]\nexclude = ['__init__.py']",
        },
        {
            "main.py": "from api import f\nf(0)",
            "src/api.py": "from pkg.lib import f",
            "pyproject.toml": "[tool.mxlint]\nexclude = ['src']",
        },
        {
            "main.py": "from old.api import f\nf(0)",
            "old/api.py": "from pkg.lib import f",
            "pyproject.toml": EXCLUDES_OLD,
        },
        {
            "main.py": "import sys\nsys.path.append('old')\nfrom api import f\nf(0)",
            "old/api.py": "from pkg.lib import f",
            "pyproject.toml": EXCLUDES_OLD,
        },
    ],
)
def test_an_importer_counts(large, files):
    assert large.found("pkg/lib.py") == []
    assert large.write(files).found("pkg/lib.py") == ["pkg/lib.py:3 MX901"]


def test_workers_share_the_search(large, monkeypatch):
    monkeypatch.setattr(importers, "_FILES_PER_BATCH", 5)
    large.write({"main.py": "from zoo import f\nf(0)", "zoo.py": "from pkg.lib import f"})
    assert large.found("pkg/lib.py", jobs=2) == ["pkg/lib.py:3 MX901"]


def test_an_importer_need_not_name_the_src_folder(large):
    large.write({"src/tool.py": LIBRARY, "scripts/main.py": "from tool import f\nf(0)"})
    assert large.found("src/tool.py") == ["src/tool.py:3 MX901"]


def test_an_importer_of_a_link_counts(large):
    os.symlink(large.path("pkg/lib.py"), large.path("alias.py"))
    large.write({"main.py": "from alias import f\nf(0)"})
    assert large.found("pkg/lib.py") == ["pkg/lib.py:3 MX901"]


def test_an_unsaved_importer_counts(large):
    large.write({"main.py": ""})
    unsaved = {large.path("main.py"): "from pkg.lib import f\nf(0)"}
    report = large.checker().check([large.path("pkg/lib.py")], unsaved)
    assert large.brief(report) == ["pkg/lib.py:3 MX901"]


def test_an_excluded_importer_makes_a_fix_unsafe(large):
    large.write({f"old/m{n}.py": "" for n in range(20)})
    large.write({"pyproject.toml": EXCLUDES_OLD, "toy.py": "import mxnet as mx\nmx.toy()"})
    large.write({"old/main.py": "import api", "api.py": "import toy"})
    [found] = large.checker().check([large.path("toy.py")]).diagnostics
    assert "old/main.py, which is excluded" in found.fix.assumptions[0]


def test_the_last_report_is_dropped_when_any_file_becomes_an_importer(large, monkeypatch):
    monkeypatch.setattr("mxlint.engine.index._SETTLING_NS", 0)
    paths = [large.path("pkg/lib.py")]
    for _ in range(2):
        assert large.checker().check_or_recall(paths).diagnostics == []
    large.write({"other/m3.py": "from pkg.lib import f\nf(0)"})
    assert large.brief(large.checker().check_or_recall(paths)) == ["pkg/lib.py:3 MX901"]


def test_leaving_out_unlikely_patterns_changes_no_verdict():
    lines = ("*.py[cod]", "/build/", "**/gen_*.py", "!gen_kept.py", r"\#a?.py", "a b/  ", "[]x]y*")
    whole = discovery._compiled(lines)
    names = ("a.pyc", "a.py", "build/a.py", "d/gen_a.py", "gen_kept.py", "#ab.py", "a b/c", "xy")
    for name in names:
        verdict = Patterns("/base", lines).verdict(f"/base/{name}")
        assert verdict == whole.check_file(name).include, name
