"""What only the kernel overlay can do, and where it has to give way."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import mxlint.verify.probe

NOBODY = 65534


def test_native_code_and_commands_write_and_see_each_others_files(protected):
    program = """
import ctypes, os
libc = ctypes.CDLL(None)
assert libc.unlink(b"best.params") == 0
os.write(libc.creat(b"cache.bin", 0o644), b"native ")
open("note", "w").write("python ")
os.system("cat cache.bin note > both; tar cf runs.tar runs; rm -r runs; tar xf runs.tar")
print(open("both").read(), os.listdir("runs"), os.path.exists("best.params"))
"""
    result = protected(program, view="kernel")
    assert result.stdout == "native python  ['log.txt'] False\n", result.stderr


def test_a_huge_file_is_neither_copied_nor_changed(protected, project, mxnet_python):
    with open(project / "data/huge.bin", "wb") as huge:
        huge.truncate(3 << 30)
    program = """
import numpy, os
print(len(numpy.memmap("data/huge.bin")) >> 30)
for name in ("data", "data/huge.bin"):
    try:
        os.rename(name, "moved")
    except OSError as error:
        print(error.strerror)
open("data/huge.bin", "ab")
"""
    result = protected(program, python=mxnet_python, view="kernel")
    assert result.stdout == "3\n" + "Invalid cross-device link\n" * 2
    assert "huge.bin was opened to be changed in place" in result.stderr


def test_a_project_with_a_mount_below_it_gets_the_python_view(
    programs, project, tmp_path, require_view
):
    require_view("kernel")
    (tmp_path / "save.py").write_text("open('best.params', 'w').write('lost')")
    probe = Path(mxlint.verify.probe.__file__).parent
    launch = [sys.executable, programs / "launch.py", probe, tmp_path / "scratch", "{}", "kernel"]
    mounting = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs tmpfs data && exec "$@"', "sh"]
    subprocess.run([*mounting, *launch, tmp_path / "save.py"], cwd=project, check=True)
    assert "has a mount below it" in (tmp_path / "scratch/kind").read_text()
    assert (project / "best.params").read_text() == "a week of training"


@pytest.mark.parametrize("view", ["kernel", "python with landlock"])
def test_an_unprivileged_user_is_protected(programs, require_view, view):
    """Run by root, this starts the system's Python as nobody, in a folder of root's."""
    require_view(view)
    is_root = os.geteuid() == 0
    python = shutil.which("python3", path=os.defpath) if is_root else sys.executable
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if is_root else {}
    if not python or (view == "kernel" and subprocess.call(["unshare", "-Urm", "true"], **user)):
        pytest.skip("an unprivileged user has no Python or no user namespace here")
    with tempfile.TemporaryDirectory() as name:
        top, home = Path(name), Path(name, "home")
        top.chmod(0o755)
        shutil.copytree(Path(mxlint.verify.probe.__file__).parent, top / "probe")
        shutil.copy(programs / "launch.py", top)
        (top / "program.py").write_text("""
import os
open("runs/best.params", "w").write("lost")
os.rename("runs", "old runs")
os.chmod("old runs/best.params", 0o400)
print(open("old runs/best.params").read(), os.getuid(), flush=True)
open("old runs/best.params", "w")
""")
        (home / "project/runs").mkdir(parents=True)
        (home / "project/runs/best.params").write_text("kept")
        for path in [home, *home.rglob("*")] if is_root else []:
            os.chown(path, NOBODY, NOBODY)
        launch = [top / "launch.py", top / "probe", home / "scratch", "{}", view]
        result = subprocess.run(
            [python, *launch, top / "program.py"],
            cwd=home / "project",
            capture_output=True,
            text=True,
            **user,
        )
        assert result.stdout == f"lost {NOBODY if is_root else os.getuid()}\n", result.stderr
        assert "PermissionError" in result.stderr
        assert (home / "scratch/kind").read_text().splitlines()[0] == view
        assert (home / "project/runs/best.params").read_text() == "kept"
