"""A gate never passes what it could not see."""

import signal
import subprocess
import sys

import pytest

from mxlint.api import Gate, Measurement
from mxlint.cli import main
from mxlint.verify.launch.git_revisions import at_revision
from mxlint.verify.launch.programs import find_program
from mxlint.verify.results import Environment, Equality, Result

ENVIRONMENT = Environment("python", "3.11", "1.9.1", "1.23", "cpu(0)", "CPU", 2, "Linux")
SAME = Equality(9, ("files",), 1e-3, 1e-6, reached_end=True, is_same=True)
NOISY = Equality(9, ("files",), 1e-3, 1e-6, reached_end=True)
STOPPED = Equality(9, ("outputs",), 1e-3, 1e-6, is_same=True)


@pytest.mark.parametrize(
    ("gate", "verdict", "equality", "speedup", "gap"),
    [
        (Gate(), "inconclusive", NOISY, 1, None),
        (Gate("changed"), "inconclusive", SAME, 1, None),
        (Gate("changed"), "not-measured", SAME, None, None),
        (Gate("inconclusive"), "inconclusive", NOISY, 1, None),
        (Gate("changed"), "inconclusive", NOISY, 1, "could not be compared"),
        (Gate("changed"), "faster", STOPPED, 2, "did not reach their end"),
        (Gate(max_slowdown=5), "not-measured", SAME, None, "could not be timed"),
        (Gate(max_slowdown=5), "broke", None, None, "could not be timed"),
    ],
)
def test_what_the_gate_cannot_judge(gate, verdict, equality, speedup, gap):
    result = Result((), "a.py", None, "a.py", verdict, "", speedup=speedup, equality=equality)
    measurement = Measurement("compare", "a.py", ENVIRONMENT, (result,))
    gaps = gate.unjudged(measurement)
    assert [gap in each for each in gaps] == ([True] if gap else [])
    assert set(gaps) <= set(gate.failures(measurement))


def test_a_gate_that_could_not_compare_is_status_2(monkeypatch, capsys):
    result = Result((), "a.py", None, "a.py", "inconclusive", "too noisy", equality=NOISY)
    measurement = Measurement("compare", "a.py", ENVIRONMENT, (result,))
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    monkeypatch.setattr("mxlint.cli.verify._measure", lambda args, progress: measurement)
    assert main(["compare", "a.py", "b.py", "--fail-on", "changed"]) == 2
    assert "could not be compared (too noisy)" in capsys.readouterr().err


def git(*words):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *author, *words], check=True, capture_output=True).stdout


@pytest.fixture
def script(folder):
    (folder / "src").mkdir()
    (folder / "src/train.py").write_text("old")
    git("init")
    git("add", "-A")
    git("commit", "-m", "First")
    return folder / "src/train.py"


def at_head(script):
    return at_revision(find_program(str(script), sys.executable, ()), "HEAD").replacements


def test_a_hook_in_a_linked_worktree_sees_the_change(script, folder, monkeypatch):
    git("worktree", "add", "../linked")
    linked = folder.parent / "linked/src/train.py"
    linked.write_text("new")
    monkeypatch.setenv("GIT_DIR", str(folder / ".git/worktrees/linked"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(folder / ".git/worktrees/linked/index"))
    assert at_head(linked) == {str(linked): b"old"}


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_a_marked_file_is_compared_and_keeps_its_mark(script, mark):
    git("update-index", mark, str(script))
    marks = git("ls-files", "-v")
    script.write_text("new")
    assert at_head(script) == {str(script): b"old"}
    assert git("ls-files", "-v") == marks


def test_a_submodule_that_was_never_initialised_is_passed_over(script, folder):
    (folder / "library").mkdir()
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},library")
    git("commit", "-m", "Add the library")
    git("update-index", "--cacheinfo", f"160000,{'2' * 40},library")
    script.write_text("new")
    assert at_head(script) == {str(script): b"old"}
