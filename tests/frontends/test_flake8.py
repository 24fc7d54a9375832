import argparse
import os
import re
import threading

import pytest
from flake8.main.options import JobsArgument

from mxlint.engine.check import Checker
from mxlint.flake8_plugin import Plugin


@pytest.fixture
def flake8(run, project):
    def findings(*arguments, **options):
        result = run("flake8", *arguments, **options)
        assert result.stderr == ""
        rows = re.findall(r"^(?:\./)?(.+?):(\d+):(\d+): (MX\d+) (.*)$", result.stdout, re.MULTILINE)
        return sorted((path, int(line), int(column), *rest) for path, line, column, *rest in rows)

    return findings


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_same_findings_as_the_command_line(flake8, command_line_findings, jobs):
    found = flake8("-j", jobs)
    assert found == command_line_findings()
    assert [(path, line, code) for path, line, _, code, _ in found] == [
        ("meter.py", 2, "MX201"),
        ("train.py", 9, "MX104"),
    ]
    assert found[1][2] == len('title = "é😀"; ') + 1


def test_a_file_named_alone_still_hears_from_its_importers(flake8):
    assert [finding[3] for finding in flake8("meter.py")] == ["MX201"]


def test_unsaved_text_wins_over_the_disk(flake8, project):
    text = "\ufeff# new\r\n" + (project / "train.py").read_text("utf-8")
    for name in ("train.py", "unsaved.py"):
        found = flake8("--stdin-display-name", name, "-", input=text)
        assert [(path, line, code) for path, line, _, code, _ in found] == [(name, 10, "MX104")]


def test_flake8_decides_about_noqa(flake8, project):
    meter = project / "meter.py"
    meter.write_text(meter.read_text().rstrip() + "  # noqa: MX201\n")
    assert flake8("meter.py") == []
    assert len(flake8("meter.py", "--disable-noqa")) == 1


@pytest.mark.parametrize(
    "setting", ['ignore = ["MX201"]', 'exclude = ["meter.py"]', 'per-file-ignores."m*" = ["MX2"]']
)
def test_settings_hold(flake8, project, setting):
    (project / "pyproject.toml").write_text(f"[tool.mxlint]\n{setting}\n")
    assert flake8("meter.py") == []


def test_only_mxlints_settings_switch_on_an_opt_in_rule(flake8, project):
    train = project / "train.py"
    trip = "        batch = mx.nd.array(batch.asnumpy() * 2)\n        with autograd"
    train.write_text(train.read_text("utf-8").replace("        with autograd", trip), "utf-8")
    arguments = ("train.py", "--ignore=E501", "--extend-select=MX205")
    assert "MX205" not in [finding[3] for finding in flake8(*arguments)]
    (project / "pyproject.toml").write_text('[tool.mxlint]\nextend-select = ["MX205"]\n')
    assert "MX205" in [finding[3] for finding in flake8(*arguments)]


def test_one_files_trouble_hides_nothing_else(flake8, project):
    (project / "../other").mkdir()
    (project / "../other/pyproject.toml").write_text("[tool.mxlint]\nselct = []\n")
    (project / "../other/a.py").write_text("import mxnet\n")
    (project / "beyond_libcst.py").write_text("import mxnet\n(x): int = 1\n")
    found = flake8(".", "../other")
    assert [finding[3] for finding in found] == ["MX000", "MX001", "MX201", "MX104"]
    assert "did you mean 'select'" in found[0][4]


def options(jobs):
    return argparse.Namespace(select=None, extend_select=None, jobs=JobsArgument(jobs))


@pytest.mark.parametrize(
    ("jobs", "threads", "used"), [("auto", 1, None), ("3", 1, 3), ("1", 1, 1), ("auto", 2, 1)]
)
def test_cores_follow_flake8s_jobs_unless_the_host_has_threads(monkeypatch, jobs, threads, used):
    monkeypatch.setattr(threading, "active_count", lambda: threads)
    monkeypatch.setattr(Plugin, "jobs", 0)
    Plugin.parse_options(options(jobs))
    assert Plugin.jobs == used


def test_a_bug_in_mxlint_is_reported_and_not_raised(project, monkeypatch):
    monkeypatch.setattr(Checker, "check", lambda *_: 1 / 0)
    Plugin.parse_options(options("1"))
    [(line, column, message, _)] = Plugin(None, ["import mxnet\n"], "a.py").run()
    assert (line, column) == (1, 0)
    assert message.startswith("MX000 internal error in mxlint: ZeroDivisionError")


def test_a_project_without_mxnet_loads_no_parser_and_gets_no_cache(run, project):
    (project / "train.py").unlink()
    (project / "model.py").unlink()
    result = run("flake8", "-j1", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert (result.returncode, "mxlint.engine.graph" in result.stderr) == (0, True)
    assert "libcst" not in result.stderr
    assert sorted(os.listdir(project)) == ["meter.py", "pyproject.toml"]
