import json
import os
import signal

import pytest

from mxlint.engine import pool, scheduler, worker
from mxlint.engine.errors import UsageError

BARE = "import mxnet as mx\nmx.toy()\n"
HELPER = "def call(mx, x):\n    mx.toy(x)\n"


def caller(argument, module="helper"):
    return f"import mxnet\nfrom {module} import call\ncall(mxnet, {argument!r})\n"


def test_a_finding_has_its_place_in_code_points(project):
    project.write({"a.py": "import mxnet as mx\r\ns = 'é😀'; mx.toy()\r\n"})
    [found] = project.checker().check([project.root]).diagnostics
    assert found.place[1:6] == (2, 11, 2, 19, None)
    assert found.place.source == "s = 'é😀'; mx.toy()"
    assert (found.notes[0].message, found.notes[0].place.end_column) == ("here", 17)


def test_a_file_gets_the_findings_of_importers_that_were_not_named(project):
    project.write({"helper.py": HELPER, "scripts/train.py": caller(0)})
    assert project.found("helper.py") == project.found() == ["helper.py:2 MX901"]
    assert project.found("scripts") == []


def test_an_importer_that_was_not_named_can_veto(project):
    project.write({"helper.py": HELPER, "a.py": caller(0), "b.py": caller("veto")})
    assert project.found("helper.py", "a.py") == []


def test_naming_an_excluded_importer_changes_no_other_file(project):
    project.write({"helper.py": HELPER, "old.py": caller(0), ".gitignore": "old.py\n"})
    assert project.found("helper.py", "old.py") == project.found("helper.py") == []


def test_without_a_project_scripts_just_above_count_and_distant_ones_do_not(loose):
    loose.write({"lib/helper.py": HELPER, "train.py": caller(0, "lib.helper")})
    loose.write(
        {"other/x.py": "import sys; sys.path.append('..')\n" + caller("veto", "lib.helper")}
    )
    assert loose.found("lib/helper.py") == loose.found() == ["lib/helper.py:2 MX901"]


def test_without_a_project_scripts_below_count(loose):
    loose.write({"helper.py": HELPER, "train.py": caller(0, "helper")})
    assert loose.found("helper.py") == ["helper.py:2 MX901"]
    loose.write({"tools/x.py": "import sys; sys.path.append('..')\n" + caller("veto", "helper")})
    assert loose.found("helper.py") == []


def test_a_home_folder_under_git_is_no_project(loose, monkeypatch):
    monkeypatch.setenv("HOME", str(loose.root))
    loose.write({".git/HEAD": "", "a/helper.py": HELPER, "b/train.py": caller(0, "a.helper")})
    assert loose.found("a/helper.py") == []


def test_only_files_that_reach_mxnet_are_programs(project, analysed):
    project.write(
        {"base.py": "import gluoncv\n", "user.py": "import base\n", "x.py": "import os\n"}
    )
    project.found()
    assert sorted(analysed) == ["base.py", "user.py"]


def test_unreadable_files_are_findings_and_hide_nothing(project):
    project.write({"a.py": BARE, "old.py": "import mxnet\nx y\n", "plain.py": "x = (\n"})
    project.write({"blob.py": b"\x00\x01\xff", "bad.ipynb": "{"})
    os.mkfifo(project.path("pipe.py"))
    os.symlink("loop.py", project.path("loop.py"))
    os.symlink(".", project.path("again"))
    for _ in ("cold", "warm"):
        report = project.checker().check([project.root])
        assert project.brief(report) == [
            "a.py:2 MX901",
            *(f"{name}:1 MX001" for name in ("bad.ipynb", "blob.py", "loop.py")),
            "old.py:2 MX001",
            *(f"{name}:1 MX001" for name in ("pipe.py", "plain.py")),
        ]
        assert "syntax error" in report.diagnostics[4].message


def test_an_unreadable_file_is_a_warning_when_mx001_is_not_selected(project):
    project.write({"old.py": "x y\n"})
    [warning] = project.checker(select=["MX901"]).check([project.root]).warnings
    assert "old.py" in warning and "syntax error" in warning
    assert project.checker(ignore=["MX001"]).check([project.root]).warnings == []


def test_a_broken_cell_hides_no_other(project):
    sources = ["import mxnet as mx", "def (", "x = 1\nmx.toy()"]
    cells = [{"cell_type": "code", "source": source, "metadata": {}} for source in sources]
    project.write({"n.ipynb": json.dumps({"nbformat": 4, "metadata": {}, "cells": cells})})
    found = project.checker().check([project.root]).diagnostics
    assert [(each.code, each.cell, each.line) for each in found] == [
        ("MX001", 2, 1),
        ("MX901", 3, 2),
    ]


def test_import_cycles_and_links_in_a_loop_end(project):
    project.write({"p/__init__.py": "", "p/a.py": "from . import b\nfrom .x import a\n" + BARE})
    project.write({"p/b.py": "from .a import *\nfrom .y import b\n"})
    os.symlink(".", project.path("p/x"))
    os.symlink(".", project.path("p/y"))
    assert project.found() == ["p/a.py:4 MX901"]


def test_a_missing_path_is_an_error(project):
    with pytest.raises(UsageError, match=r"no such file.*nope\.py"):
        project.found("nope.py")


@pytest.mark.parametrize("watch", [True, False])
def test_unsaved_text_counts_for_other_files_and_then_is_forgotten(project, watch):
    project.write({"helper.py": HELPER, "a.py": caller(1)})
    checker, helper = project.checker(watch=watch), [project.path("helper.py")]
    assert project.brief(checker.check(helper)) == []
    unsaved = {project.path("a.py"): caller(0)}
    assert project.brief(checker.check(helper, unsaved)) == ["helper.py:2 MX901"]
    assert project.brief(checker.check(helper)) == project.found() == []


def test_unsaved_text_needs_no_file(project):
    path = project.path("new/a.py")
    assert project.brief(project.checker().check([path], {path: BARE})) == ["new/a.py:2 MX901"]


def test_imported_files_are_transitive(project):
    project.write({"a.py": "import b, os", "b.py": "from p import c", "p/c.py": "", "d.py": ""})
    expected = [project.path(name) for name in ("a.py", "b.py", "p/c.py")]
    assert project.checker().imported_files(project.path("a.py")) == expected


def test_each_project_has_its_own_settings(project):
    source = "import mxnet\nmxnet.target()\n"
    project.write({"a.py": source, "requirements.txt": "mxnet-cu92==1.2.1\n", "sub/a.py": source})
    project.write({"sub/pyproject.toml": "[tool.mxlint]\nmxnet-version = 2.0\ndevice = 'gpu:1'"})
    found = project.checker(select=["MX909"]).check([project.root]).diagnostics
    assert [each.message for each in found] == ["((1, 2), None)", "((2, 0), 'gpu')"]


def test_a_bug_in_a_rule_names_rule_and_file_and_hides_nothing(project):
    project.write({"a.py": BARE + "mx.boom()\n"})
    for _ in ("cold", "warm"):
        report = project.checker().check([project.root])
        assert project.brief(report) == ["a.py:2 MX901"]
        assert report.diagnostics[0].fix
        [error] = report.errors
        assert "MX904" in error and "a.py" in error


@pytest.fixture
def eager_pool(monkeypatch):
    monkeypatch.setattr(scheduler, "_WORK_PER_PROCESS", 1)


@pytest.mark.parametrize("no_cache", [True, False])
def test_workers_give_what_one_process_gives(project, eager_pool, analysed, no_cache):
    project.write({"helper.py": HELPER, "a.py": caller(0), "b.py": BARE, "c.py": "def ("})
    spread = project.checker(jobs=2, no_cache=no_cache).check([project.root])
    assert analysed == []
    assert spread == project.checker(no_cache=True).check([project.root])
    assert len(spread.diagnostics) == 3


def test_spawned_workers_give_what_forked_ones_give(project, eager_pool, monkeypatch):
    loop = "import mxnet as mx\nx = mx.nd.ones(900)\nfor i in range(900):\n    x[i].asscalar()\n"
    project.write({"a.py": loop, "b.py": "import a\n", "c.py": "import mxnet\ndef ("})
    options = {"jobs": 2, "no_cache": True, "select": ["MX0", "MX2"]}
    forked = project.found(**options)
    monkeypatch.setattr(pool, "FORKS", False)
    assert project.found(**options) == forked
    assert [found.split()[0] for found in forked] == ["a.py:4", "c.py:2"]


def test_a_new_worker_takes_over_from_a_full_one(monkeypatch):
    monkeypatch.setattr(pool, "_OBJECTS_PER_COLLECTION", -1)
    answers = dict(pool.run_all(lambda item: (item * 2, os.getpid()), range(6), 2))
    assert {item: double for item, (double, _) in answers.items()} == {n: 2 * n for n in range(6)}
    assert len({process for _, process in answers.values()} - {os.getpid()}) == 6


def test_dropping_trees_to_save_memory_changes_nothing(project, monkeypatch):
    monkeypatch.setattr(worker, "_MOST_CHARACTERS_HELD", 0)
    project.write({"helper.py": HELPER, "a.py": caller(0), "b.py": BARE})
    assert project.found(no_cache=True) == ["b.py:2 MX901", "helper.py:2 MX901"]


def test_a_dead_worker_costs_only_its_program_and_the_safety_of_fixes_it_uses(project, eager_pool):
    project.write({"a.py": BARE, "b.py": BARE, "dies.py": "import mxnet, a\nmxnet.die()\n"})
    report = project.checker(jobs=2).check([project.root])
    assert project.brief(report) == ["a.py:2 MX901", "b.py:2 MX901"]
    assert [each.fix.safety for each in report.diagnostics] == ["unsafe", "safe"]
    assert "dies.py, which mxlint failed on" in report.diagnostics[0].fix.assumptions[0]
    [error] = report.errors
    assert "dies.py" in error and "Killed" in error


def test_a_parser_that_crashes_gives_mx001(project, eager_pool, monkeypatch):
    parse = worker.parse

    def crashing(document, pieces):
        if "crash" in document.text:
            os.kill(os.getpid(), signal.SIGKILL)
        return parse(document, pieces)

    monkeypatch.setattr(worker, "parse", crashing)
    project.write({"a.py": "from b import *\n" + BARE + "x", "b.py": BARE + "x = 'crash'\n"})
    assert project.found(jobs=2) == ["a.py:3 MX901", "b.py:1 MX001"]
    monkeypatch.setattr(worker, "parse", parse)
    assert project.found() == ["a.py:3 MX901", "b.py:2 MX901"]


def test_the_cache_notices_another_installed_version(project):
    metadata = ".venv/lib/python3.8/site-packages/mxnet-{}.dist-info"
    project.write({"a.py": "import mxnet\nmxnet.target()\n", ".venv/pyvenv.cfg": ""})
    project.write({metadata.format("1.5.1") + "/METADATA": ""})

    def target():
        return project.checker(select=["MX909"]).check([project.root]).diagnostics[0].message

    assert target() == "((1, 5), None)"
    os.rename(project.path(metadata.format("1.5.1")), project.path(metadata.format("2.0.0b1")))
    assert target() == "((2, 0), None)"
