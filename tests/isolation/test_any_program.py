"""Whole commands on programs with unusual habits. Most end by saying what they saw."""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from mxlint.api import VerifyError, compare
from mxlint.verify.launch.piped_input import PipedInput


@pytest.fixture
def complaint(command, project):
    """What mxlint says about a program that fails."""

    def run(source, name="program.py", **options):
        (project / name).write_text(source)
        result = command("compare", name, name, **options)
        assert result.returncode == 2
        return result.stderr

    return run


def test_no_helper_or_shared_memory_is_left(complaint, isolation):
    mark = "test" + uuid.uuid4().hex
    said = complaint(f"""
import ctypes, os, subprocess, sys
from multiprocessing import shared_memory
helper = [sys.executable, "-c", "import time; time.sleep(99)", "{mark}"]
subprocess.Popen(helper, start_new_session=True)
if not os.fork():
    subprocess.Popen(helper, start_new_session=True)
    os._exit(0)
os.wait()
shared_memory.SharedMemory(f"{mark}{{os.getpid()}}", create=True, size=100)
ctypes.string_at(0)
""")
    assert "Segmentation fault" in said
    left = [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or ())]
    assert not psutil.wait_procs(left, timeout=5)[1]
    assert not list(Path("/dev/shm").glob(f"{mark}*"))


def test_an_abrupt_exit_with_status_0_is_an_end(command, project):
    source = "import os, mxnet as mx\nprint(mx.nd.ones(1).asscalar())\nos._exit({})\n"
    (project / "good.py").write_text(source.format(0))
    (project / "bad.py").write_text(source.format(3))
    result = command("compare", "good.py", "bad.py", "--output-format=json", "--fail-on=broke")
    assert result.returncode == 1, result.stderr
    assert "status 3" in json.loads(result.stdout)["results"][0]["reason"]


def test_a_failure_shows_the_end_of_standard_error(complaint):
    said = complaint(
        "import sys\nfor n in range(99): print('bar\\rline', n, file=sys.stderr)\nsys.exit(1)"
    )
    assert "line 98" in said and "line 50" not in said and "bar" not in said
    assert "isolation" not in said


def test_isolation_is_named_when_it_may_be_the_cause(complaint, require_view, monkeypatch):
    require_view("python with landlock")
    monkeypatch.setenv("MXLINT_ISOLATION", "python")
    said = complaint("import os\nos.system('sort helper.py > sorted')\nopen('sorted')")
    assert "isolation may be the cause. `sh -c sort helper.py > sorted` could only read" in said
    assert "is off: MXLINT_ISOLATION is python" in said


def test_a_write_that_the_overlay_refuses_is_tried_in_the_python_view(complaint, require_view):
    require_view("kernel")
    folder = f"/mxlint-test-{uuid.uuid4().hex}"
    assert "saying: made" in complaint(f"import os\nos.mkdir('{folder}')\nraise SystemExit('made')")
    assert not os.path.exists(folder)


def test_piped_input_reaches_the_program(complaint):
    source = "import sys\nsys.exit(input() + str(len(sys.stdin.read())))"
    assert "saying: first300000" in complaint(source, input="first\n" + "x" * 300_000)


def reads(piped, code):
    with piped.replay() as descriptor:
        return subprocess.check_output([sys.executable, "-c", code], stdin=descriptor, text=True)


@pytest.mark.parametrize("kind", ["pipe", "file"])
def test_each_launch_reads_the_input_from_its_start(tmp_path, kind):
    (tmp_path / "rows").write_text("a\nb\n")
    with os.popen(f"cat {tmp_path}/rows") if kind == "pipe" else open(tmp_path / "rows") as source:
        piped = PipedInput.of(source)
        assert reads(piped, "print(input())") == "a\n"
        assert reads(piped, "print(open('/dev/stdin').read().split())") == "['a', 'b']\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can look into a pipe")
def test_input_that_no_program_reads_is_left_for_the_next_command():
    reading, writing = os.pipe()
    with open(reading) as source:
        assert reads(PipedInput.of(source), "print(1)") == "1\n"
        os.write(writing, b"next.py\n")
        os.close(writing)
        assert reads(PipedInput.of(source), "import time; time.sleep(0.2)") == ""
        assert source.read() == "next.py\n"


def notebook(*cells):
    cells = [{"cell_type": "code", "metadata": {}, "source": cell} for cell in cells]
    return json.dumps({"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells})


def test_a_notebook_changes_folder_as_in_jupyter(complaint, project):
    (project / "data/reader.py").write_text("ROWS = open('rows.csv').read().split()\n")
    source = notebook(
        "place = 'data'\nif place:\n    %cd -q $place\nimport os, reader\n%env SIZE=3",
        "%%bash\ncd /\n",
        "cd ..",
        "!mkdir -p 'new {place}/x'\n%run helper.py\ntext = '''\n%cd /\n'''",
        "raise SystemExit(str([reader.ROWS, os.environ['SIZE'], os.listdir('new data'), VALUE]))",
    )
    assert "saying: [['1,2', '3,4'], '3', ['x'], 1]" in complaint(source, "book.ipynb")


def test_a_skipped_shell_command_is_named_as_a_cause(complaint):
    source = notebook("!unzip images.zip", "open('images/list.txt')")
    assert "shell commands (`!` and `%%bash`) are not run" in complaint(source, "book.ipynb")


@pytest.mark.parametrize(
    ("isolation", "start"),
    [
        (
            "python with landlock",
            "os.execve(sys.executable, [sys.executable, 'work.py', FACTOR], {'OFFSET': '1'})",
        ),
        ("kernel", "sys.exit(os.system(f'OFFSET=1 {sys.executable} -u -m work {FACTOR}'))"),
    ],
    ids=["exec", "child"],
    indirect=["isolation"],
)
def test_a_script_that_the_program_starts_is_watched(command, project, isolation, start):
    (project / "work.py").write_text("""
import os, sys, mxnet as mx
net = mx.gluon.nn.Lambda(lambda x: x * int(sys.argv[1]) + int(os.environ["OFFSET"]))
total = net(mx.nd.ones(1)).asscalar()
open("best.params", "w").write("overwritten")
print("total", total)
""")
    for name, factor in (("old.py", 20), ("new.py", 30)):
        (project / name).write_text(f"import os, sys\nFACTOR = '{factor}'\n{start}\n")
    result = command("compare", "old.py", "new.py", "--output-format=json", "--budget=1")
    assert not result.returncode, result.stderr
    difference = json.loads(result.stdout)["results"][0]["equality"]["difference"]
    assert "21" in difference["old"] and "31" in difference["new"]


def test_a_program_is_stopped_before_the_disk_is_full(mxnet_python, tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text("import time\ntime.sleep(99)\n")
    free = iter([10**9])
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=next(free, 10**6)))
    with pytest.raises(VerifyError, match="Set TMPDIR to one with more room"):
        compare(tmp_path / "slow.py", tmp_path / "slow.py", python=mxnet_python)
