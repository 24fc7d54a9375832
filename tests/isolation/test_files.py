import os
import py_compile
import shutil
import subprocess
import sys

import pytest


@pytest.fixture(params=["current", "old"])
def python(request):
    if request.param == "old":
        return request.getfixturevalue("old_mxnet_python")
    return sys.executable


def test_random_operations_behave_as_on_a_real_disk(protected, programs, python, tmp_path, view):
    guarded, plain = tmp_path / "guarded", tmp_path / "plain"
    for seed in range(60):
        top = guarded / str(seed)
        (top / "d/e").mkdir(parents=True)
        for name in ("a", "b", "d/a", "d/e/b"):
            (top / name).write_text(f"was {name}")
        (top / "link").symlink_to("d")
    shutil.copytree(guarded, plain, symlinks=True)
    program = programs / "random_operations.py"
    expected = subprocess.check_output([python, program], cwd=plain, text=True)
    result = protected(program, python=python, cwd=guarded, view=view)
    assert result.stderr == ""
    assert result.stdout.splitlines() == expected.splitlines()


@pytest.mark.parametrize("view", ["kernel", "python with landlock", "python alone"])
def test_the_standard_library_sees_its_own_changes(protected, programs, python, view):
    result = protected(programs / "libraries.py", python=python, view=view)
    assert result.stdout == "done\n", result.stderr


def test_files_outside_the_project_are_protected_too(protected, tmp_path, view):
    outside = tmp_path / "elsewhere.txt"
    outside.write_text("kept")
    program = "import os, sys; os.remove(sys.argv[1]); print(os.listdir('..'))"
    result = protected(program, outside, view=view)
    assert "my project" in result.stdout and "elsewhere" not in result.stdout
    assert outside.read_text() == "kept"


def test_a_large_file_is_never_copied(protected, project, tmp_path, mxnet_python):
    with open(project / "data/huge.bin", "wb") as huge:
        huge.truncate(3 << 30)
    program = """
import os, numpy
os.rename("data", "moved")
os.link("moved/huge.bin", "linked.bin")
os.chmod("linked.bin", 0o600)
mapped = numpy.memmap("linked.bin")
mapped[0] = 5
print(mapped[0], len(mapped) >> 30, open("moved/huge.bin", "rb").read(1))
open("moved/huge.bin", "ab")
"""
    result = protected(program, python=mxnet_python)
    assert result.stdout == "5 3 b'\\x00'\n"
    assert "huge.bin was opened to be changed in place" in result.stderr
    walk = os.walk(tmp_path / "scratch")
    sizes = [os.lstat(f"{folder}/{name}").st_size for folder, _, names in walk for name in names]
    assert sum(sizes) < 1 << 20


def test_a_replaced_source_wins_over_its_bytecode(protected, project, tmp_path, view):
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(project / "helper.py", invalidation_mode=unchecked)
    (project / "other.py").write_text("")
    (tmp_path / "fixed.py").write_text("VALUE = 2\n")
    result = protected(
        "import helper, inspect, other; print(helper.VALUE, inspect.getsource(helper).strip())\n"
        "print(helper.__file__)",
        replacements={str(project / "helper.py"): str(tmp_path / "fixed.py")},
        view=view,
    )
    assert result.stdout == f"2 VALUE = 2\n{project / 'helper.py'}\n"


def test_landlock_stops_unknown_native_code(protected):
    program = "import ctypes; print(ctypes.CDLL(None).unlink(b'best.params'))"
    assert protected(program, view="python with landlock").stdout == "-1\n"


def test_racing_writers_lose_no_line(protected, project):
    for number in range(40):
        (project / f"runs/{number}/deep").mkdir(parents=True)
        (project / f"runs/{number}/deep/log").write_text("-")
    program = """
import os
from concurrent.futures import ThreadPoolExecutor
def append(number):
    with open(f"runs/{number // 4}/deep/log", "a") as log:
        log.write("+")
child = os.fork()
with ThreadPoolExecutor(4) as pool:
    list(pool.map(append, range(160)))
if child:
    os.wait()
    print({open(f"runs/{number}/deep/log").read() for number in range(40)})
"""
    result = protected(program)
    assert result.stdout == "{'-++++++++'}\n", result.stderr


def test_a_data_set_in_many_shards_is_not_copied(protected, project, tmp_path, mxnet_python, view):
    for number in range(6):
        with open(project / f"data/{number}.bin", "wb") as shard:
            shard.truncate((255 if number else 2) << 20)
    program = "import numpy; print(sum(numpy.memmap(f'data/{n}.bin')[0] + 1 for n in range(6)))"
    assert protected(program, python=mxnet_python, view=view).stdout == "6\n"
    copies = list((tmp_path / "scratch").glob("files/**/data/*.bin"))
    assert [copy.name for copy in copies] == ["0.bin"]


def test_written_and_deleted_files_are_listed(protected, project, tmp_path, view):
    (tmp_path / "fixed.py").write_text("VALUE = 2\n")
    program = """
import os, shutil, tempfile
from probe.fileview.changes import deleted_files, written_files
open("runs/log.txt", "a").write("second")
open("best.params", "r+").close()
os.makedirs("new/deep")
open("new/deep/draft", "w").close()
os.rename("new/deep/draft", "new/deep/final")
tempfile.mkstemp()
shutil.rmtree("data")
for listing in (written_files, deleted_files):
    print(*map(os.path.relpath, listing(os.environ["MXLINT_SCRATCH"])))
"""
    replacements = {str(project / "helper.py"): str(tmp_path / "fixed.py")}
    result = protected(program, view=view, replacements=replacements)
    assert result.stdout == "new/deep/final runs/log.txt\ndata\n", result.stderr


def test_a_replacement_can_add_and_hide_files(protected, project, tmp_path, view):
    (tmp_path / "old.py").write_text("VALUE = 0\n")
    replacements = {
        str(project / "gone/since/old.py"): str(tmp_path / "old.py"),
        str(project / "helper.py"): None,
    }
    program = "import os, gone.since.old as old; print(old.VALUE, os.path.exists('helper.py'))"
    result = protected(program, view=view, replacements=replacements)
    assert result.stdout == "0 False\n", result.stderr
