import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import mxlint.verify.probe

PROBE = Path(mxlint.verify.probe.__file__).parent
PROGRAMS = Path(__file__).parents[2] / "fixtures" / "isolation"


def snapshot(folder):
    seen = {}
    for path in [folder, *folder.rglob("*")]:
        status = path.lstat()
        small = path.is_file() and status.st_size < 1 << 20
        seen[path] = (
            status.st_mode,
            status.st_size,
            status.st_mtime_ns,
            small and path.read_bytes(),
        )
    return seen


@pytest.fixture
def programs():
    return PROGRAMS


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    (folder / "runs").mkdir(parents=True)
    (folder / "data").mkdir()
    (folder / "runs/log.txt").write_text("first\n")
    (folder / "data/rows.csv").write_text("1,2\n3,4\n")
    (folder / "best.params").write_text("a week of training")
    (folder / "helper.py").write_text("VALUE = 1\n")
    with closing(sqlite3.connect(folder / "scores.db")) as database:
        database.executescript("create table scores (n); insert into scores values (1);")
    return folder


@pytest.fixture
def protected(project, tmp_path):
    """Run a program in the view, and check that the project is as it was.

    The kernel's backstop is off unless asked for, or it would hide the view's own leaks.
    """

    def run(program, *args, python=sys.executable, backstop=False, replacements=None, cwd=project):
        if isinstance(program, str):
            (tmp_path / "program.py").write_text(program)
            program = tmp_path / "program.py"
        before = snapshot(cwd)
        settings = [PROBE, tmp_path / "scratch", json.dumps(replacements or {})]
        command = [python, PROGRAMS / "launch.py", *settings, "on" if backstop else "off"]
        result = subprocess.run(
            [*command, program, *args],
            cwd=cwd,
            env={**os.environ, "OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert snapshot(cwd) == before
        return result

    return run


@pytest.fixture(scope="session")
def landlock(tmp_path_factory):
    ask = "from mxlint.verify.probe.fileview.landlock import *; print(restrict_writes(sys.argv[1]))"
    folder = tmp_path_factory.mktemp("landlock")
    if subprocess.check_output([sys.executable, "-c", ask, folder]).strip() != b"True":
        pytest.skip("this kernel has no Landlock")
