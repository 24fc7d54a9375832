import shutil
from pathlib import Path

import pytest

from mxlint.verify.clocks import choose_pacing
from mxlint.verify.equality import judge
from mxlint.verify.programs import find_program
from mxlint.verify.recording import Request, record
from mxlint.verify.runner import Runner

PROGRAMS = Path(__file__).parents[2] / "fixtures" / "programs"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory, with mxlint's temporary files in `../temporary`."""
    for name in ("work", "temporary"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr("tempfile.tempdir", None)
    (tmp_path / "work" / "pyproject.toml").touch()
    return tmp_path / "work"


@pytest.fixture
def programs():
    return PROGRAMS


@pytest.fixture
def copy(folder):
    """Copy a program into the working directory, with edits that must all apply."""

    def make(source, *edits, name=None):
        if (PROGRAMS / source).is_dir():
            return shutil.copytree(PROGRAMS / source, folder, dirs_exist_ok=True)
        text = (PROGRAMS / source).read_text()
        for before, after in edits:
            assert before in text
            text = text.replace(before, after)
        name = name or ("new.py" if edits else Path(source).name)
        (folder / name).write_text(text)
        return name

    return make


@pytest.fixture
def recorded():
    def run(python, *names, device="auto"):
        runner = Runner(device, 60, lambda message: None)
        requests = [Request(find_program(name, python, ()), to_the_end=True) for name in names]
        return record(runner, requests)

    return run


@pytest.fixture
def judged(recorded):
    """The pacing, and the judgement of results, with no timing. The original is its own twin."""

    def run(python, old, new, **options):
        before, after = recorded(python, old, new, **options)
        pacing = choose_pacing(before, after)
        return pacing, judge(before, before, after, pacing)

    return run
