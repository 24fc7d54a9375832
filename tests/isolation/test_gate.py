import dataclasses
import json
import signal
import subprocess
import sys

import pytest

from mxlint.api import Gate, Measurement, VerifyError
from mxlint.cli import main
from mxlint.verify.launch.git_revisions import at_revision
from mxlint.verify.launch.programs import find_program
from mxlint.verify.results import Environment, Equality, Result

ENVIRONMENT = Environment("python", "3.11", "1.9.1", "1.23", "cpu(0)", "CPU", 2, "Linux")


def measurement(verdict, speedup=None, interval=None, **more):
    result = Result((), "a.py", None, "a.py", verdict, "", speedup=speedup, interval=interval)
    result = dataclasses.replace(result, equality=Equality(9, ("files",), 0, 0, None, True, True))
    return Measurement("compare", "a.py", ENVIRONMENT, (result,), **more)


@pytest.mark.parametrize(
    ("gate", "found", "fails"),
    [
        (Gate(), ("broke",), False),
        (Gate("slower, changed"), ("changed",), True),
        (Gate(["slower", "changed"]), ("broke",), False),
        (Gate("slower"), ("slower", 0.95, (0.94, 0.96)), True),
        (Gate("slower", 10), ("slower", 0.95, (0.94, 0.96)), False),
        (Gate(max_slowdown=20), ("slower", 0.8, (0.7, 0.9)), True),
        (Gate(max_slowdown=26), ("slower", 0.8, (0.7, 0.9)), False),
        (Gate(max_slowdown=5), ("changed", 0.5, (0.4, 0.6)), True),
        (Gate(max_slowdown=5), ("inconclusive", 0.85, (0.5, 1.3)), False),
        (Gate(max_slowdown=0), ("faster", 2, (1.9, 2.1)), False),
    ],
)
def test_what_fails_the_gate(gate, found, fails):
    assert bool(gate.failures(measurement(*found))) == fails


def test_a_large_slowdown_that_is_not_proven_does_not_pass():
    [why] = Gate(max_slowdown=5).unjudged(measurement("inconclusive", 0.5, (0.2, 1.2)))
    assert "100% longer" in why


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.py", "--fail-on", "slow", "b.py"], "'slow' is no verdict"),
        (["a.py", "b.py", "--max-slowdown", "nan"], "0 percent or more"),
        (["helper.py"], "name a second program"),
        (["--rev", "HEAD", "helper.py"], "not a git repository"),
    ],
)
def test_bad_input_is_status_2(project, capsys, monkeypatch, arguments, message):
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    monkeypatch.chdir(project)
    assert main(["compare", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_fix_that_could_not_be_written_is_status_2(capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    outcome = measurement("faster", unwritten=("a.py",))
    monkeypatch.setattr("mxlint.cli.verify._measure", lambda args, progress: outcome)
    assert main(["verify", "a.py", "--fix", "--fail-on", "faster"]) == 2
    assert "--fix could not write a.py" in capsys.readouterr().err


def git(folder, *words):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *author, *words], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def repository(project):
    (project / "train.py").write_text(
        "import helper, model, mxnet as mx\n"
        "size = len(open('data/rows.csv').read())\n"
        "print('total', (mx.nd.ones(size) * helper.VALUE * model.SCALE).sum().asscalar())\n"
    )
    (project / "model.py").write_text("SCALE = 2\n")
    git(project, "init")
    git(project, "add", "*.py")
    git(project, "commit", "-m", "First")
    return project


def test_a_revision_runs_with_its_own_modules_and_untracked_data(
    command, repository, view, monkeypatch
):
    monkeypatch.setenv("MXLINT_ISOLATION", "auto" if view == "kernel" else "python")
    (repository / "helper.py").write_text("VALUE = 3\n")
    (repository / "model.py").unlink()
    (repository / "model").mkdir()
    (repository / "model/__init__.py").write_text("SCALE = 5\n")
    (repository / "train.py").touch()  # Git would like to refresh its index
    options = ["--fail-on", "slower,changed,broke", "--output-format", "json", "--budget", "1"]
    result = command("compare", "--rev", "HEAD", "train.py", *options)
    assert result.returncode == 1 and "the verdict is changed" in result.stderr, result.stderr
    [found] = json.loads(result.stdout)["results"]
    difference = found["equality"]["difference"]
    assert "16" in difference["old"] and "120" in difference["new"]


def test_added_files_are_hidden_and_submodules_follow(repository, tmp_path):
    library = repository / "library"
    library.mkdir()
    (library / "layers.py").write_text("old")
    for folder in (library, repository):
        git(folder, "init")
        git(folder, "add", "layers.py" if folder == library else "library")
        git(folder, "commit", "-m", "Add the library")
    (library / "layers.py").write_text("new")
    (repository / "ädded.py").touch()
    git(repository, "add", "ädded.py")
    old = at_revision(find_program(str(repository / "train.py"), sys.executable, ()), "HEAD")
    assert old.replacements == {str(library / "layers.py"): b"old"}
    assert old.hidden == {str(repository / "ädded.py")}


@pytest.mark.parametrize(
    ("script", "revision", "message"),
    [
        ("train.py", "absent", "names no commit"),
        ("train.py", "--all", "names no commit"),
        ("added.py", "HEAD", "does not exist at HEAD"),
    ],
)
def test_a_bad_revision_is_named(repository, script, revision, message):
    (repository / "added.py").touch()
    git(repository, "add", "added.py")
    with pytest.raises(VerifyError, match=message):
        at_revision(find_program(str(repository / script), sys.executable, ()), revision)
