"""Where the kernel helps less, and what other processes do meanwhile."""

import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these guards need Linux")


@pytest.fixture
def without(programs, project):
    """What mxlint says about a program, on a system that lacks some system calls."""
    (project / "mxnet.py").touch()

    def run(calls, source, *words):
        (project / "train.py").write_text(source)
        system = [sys.executable, programs / "without_calls.py", calls]
        mxlint = [sys.executable, "-m", "mxlint", "compare", "train.py", "train.py", *words]
        result = subprocess.run(
            [*system, *mxlint],
            cwd=project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 2
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("calls", "flag"), [("unshare,landlock", "--allow-unguarded"), ("seccomp", "--allow-network")]
)
def test_nothing_runs_unguarded_unless_a_flag_says_so(without, require_view, calls, flag):
    require_view("kernel")
    said = without(calls, "exit('it ran')")
    assert flag in said and "it ran" not in said
    assert "it ran" in without(calls, "exit('it ran')", flag)


def test_a_write_that_the_overlay_refuses_is_not_retried_unguarded(without, require_view, project):
    require_view("kernel")
    source = "import ctypes\nctypes.CDLL(None).unlink(b'best.params')\nexit('Permission denied')"
    assert "Under the kernel overlay" in without("landlock", source, "--allow-unguarded")
    assert (project / "best.params").exists()


@pytest.mark.parametrize("version", ["1", "2"])
def test_an_early_landlock_stops_truncation_and_lets_files_move(protected, monkeypatch, version):
    monkeypatch.setenv("LANDLOCK_VERSION", version)
    program = """
import ctypes, os, tempfile
libc = ctypes.CDLL(None)
name = b"best.params"
print(libc.truncate(name, 0), libc.open(name, os.O_TRUNC), libc.unlink(name))
open("runs/log.txt", "a").write("second")
os.rename("runs", "data/runs")
os.link("data/runs/log.txt", "linked")
os.truncate("linked", 8)
os.replace(tempfile.mkstemp()[1], "best.params")
print(open("linked").read().split(), os.listdir("data/runs"), os.path.getsize("best.params"))
"""
    result = protected(program, view="python with landlock")
    assert result.stdout == "-1 -1 -1\n['first', 'se'] ['log.txt'] 0\n", result.stderr


def test_files_in_shared_memory_are_protected(launched, isolation):
    name = f"test-{uuid.uuid4().hex}"
    folder, segment = Path("/dev/shm", name), Path("/dev/shm", name + "-segment")
    try:
        folder.mkdir()
        for path in (folder / "rows", segment):
            path.write_text("kept")
        said, _ = launched(f"""
import ctypes, multiprocessing, os, sys
from multiprocessing.shared_memory import SharedMemory
attached = SharedMemory("{segment.name}")
seen, attached.buf[:4] = bytes(attached.buf), b"lost"
attached.unlink()
libc = ctypes.CDLL(None)
libc.creat(b"{segment}", 0o600)
libc.truncate(b"{folder}/rows", 0)
libc.rename(b"{segment}", b"{segment}-moved")
os.system("tar cf {folder}.tar helper.py; cd /dev/shm && rm -rf {name} {segment.name}")
os.system("{sys.executable} -c 'import multiprocessing as m; m.Lock()' > /dev/null") and 1 / 0
with multiprocessing.Pool(1) as pool:
    print(pool.apply(abs, [-1]), seen, file=sys.stderr)
""")
        assert said.endswith("1 b'kept'")
        assert (folder / "rows").read_text() == segment.read_text() == "kept"
        assert sorted(Path("/dev/shm").glob(name + "*")) == [folder, segment]
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        for path in Path("/dev/shm").glob(name + "*"):
            path.unlink()


def test_a_lock_that_another_process_holds_cannot_be_taken(launched, project, isolation):
    program = """
import fcntl, os, sqlite3, sys
def takes(lock, name, kind=fcntl.LOCK_EX):
    try:
        return lock(open(name, "a+"), kind | fcntl.LOCK_NB) is None
    except BlockingIOError:
        return False
taken = [takes(fcntl.flock, "whole"), takes(fcntl.lockf, "range")]
taken.append(os.system("flock -n whole true") == 0)
free = [takes(fcntl.flock, "helper.py"), takes(fcntl.lockf, "new")]
free.append(takes(fcntl.flock, "whole", fcntl.LOCK_SH))
try:
    sqlite3.connect("scores.db", timeout=0).execute("begin immediate")
except sqlite3.OperationalError as error:
    print(taken, free, error, file=sys.stderr)
fcntl.flock(open("whole", "w"), fcntl.LOCK_EX)
print(os.path.exists("released"), file=sys.stderr)
"""
    holder = """
import fcntl, sqlite3, sys
whole, part, database = open("whole", "w+"), open("range", "w"), sqlite3.connect("scores.db")
fcntl.flock(whole, fcntl.LOCK_SH)
fcntl.lockf(part, fcntl.LOCK_EX)
database.execute("begin immediate")
print(flush=True)
sys.stdin.read()
open("released", "w")
"""
    with subprocess.Popen(
        [sys.executable, "-c", holder], cwd=project, stdin=-1, stdout=-1
    ) as other:
        other.stdout.readline()
        said, notes = launched(program, meanwhile=other.communicate)
    assert said == "[False, False, False] [True, True, True] database is locked\nTrue"
    assert "The program wanted a lock on whole, which another process holds." in notes


def test_files_that_appear_outside_are_seen(launched, project, isolation):
    def deliver():
        (project / "draft").write_text("better")
        (project / "draft").replace(project / "best.params")
        (project / "runs/new").mkdir()
        (project / "runs/new/done").touch()

    program = """
import os, sys, time
open("runs/own", "w").close()
def look():
    return os.path.exists("runs/new/done"), open("best.params").read(6), len(os.listdir("runs"))
print(*look(), file=sys.stderr)
for _ in range(600):
    if look() != (True, "better", 3):
        time.sleep(0.1)
print(*look(), file=sys.stderr)
"""
    assert launched(program, meanwhile=deliver)[0] == "False a week 2\nTrue better 3"
