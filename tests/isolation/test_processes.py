import tarfile

import pytest


def test_plain_file_commands_work_on_the_view(protected, view):
    result = protected(
        """
import glob, os, subprocess
assert os.system("rm -rf runs && mkdir -p 'runs/a b'; touch runs/x.log") == 0
subprocess.check_call(["cp", "-r", "data", "runs"])
subprocess.check_call("mv *.log ../best.params", shell=True, cwd="runs")
assert os.popen("rm data/*").close() is None
assert os.system("rm absent && rm helper.py") == 256
print(sorted(glob.glob("*/*")), os.path.getsize("best.params"), os.path.exists("helper.py"))
""",
        view=view,
    )
    assert result.stdout == "['runs/a b', 'runs/data'] 0 True\n", result.stderr


@pytest.mark.parametrize(
    "call",
    [
        "os.system('echo lost > best.params')",
        "os.system('echo\\nrm best.params')",
        "subprocess.run(['find', '.', '-delete'])",
        "subprocess.run([sys.executable, '-E', '-c', 'open(\"best.params\", \"w\")'])",
        "os.execvp('rm', ['rm', 'best.params'])",
    ],
)
def test_other_commands_are_refused_without_landlock(protected, call):
    result = protected(f"import os, subprocess, sys; {call}")
    assert result.returncode == 1
    assert "mxlint protects your files" in result.stderr


def test_other_commands_can_only_read_with_landlock(protected, tmp_path):
    program = """
import os
os.system("sort -r data/rows.csv | head -1; echo lost > best.params; find runs -delete")
"""
    assert protected(program, view="python with landlock").stdout == "3,4\n"
    assert "could only read your files" in (tmp_path / "scratch/notices").read_text()


@pytest.mark.parametrize(("view", "mode"), [("kernel", "700"), ("python with landlock", "755")])
def test_tar_changes_no_real_mode_or_time(protected, project, tmp_path, view, mode):
    (project / "data").chmod(0o755)
    folder = tarfile.TarInfo("data")
    folder.type, folder.mode, folder.mtime = tarfile.DIRTYPE, 0o700, 1
    with tarfile.open(project / "data.tar", "w") as archive:
        archive.addfile(folder)
    program = """
import os, subprocess
words = ["tar", "xpf", "data.tar"]
os.system(" ".join(words))
subprocess.run(words)
os.waitpid(os.posix_spawnp("tar", words, os.environ), 0)
os.spawnvp(os.P_WAIT, "tar", words)
os.chmod("helper.py", 0o600)
print("%o %o" % (os.stat("data").st_mode & 0o777, os.stat("helper.py").st_mode & 0o777))
"""
    result = protected(program, view=view)
    assert result.stdout == f"{mode} 600\n", result.stderr


def test_commands_that_only_read_always_run(protected):
    assert protected("import os; os.system('cat runs/log.txt')").stdout == "first\n"


def test_a_child_python_shares_the_view(protected):
    result = protected("""
import os, subprocess, sys
subprocess.check_call([sys.executable, "-c", "import shutil; shutil.rmtree('runs')"])
print(os.path.exists("runs"))
""")
    assert result.stdout == "False\n", result.stderr
