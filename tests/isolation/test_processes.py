import pytest


def test_plain_file_commands_work_on_the_view(protected):
    result = protected("""
import glob, os, subprocess
assert os.system("rm -rf runs && mkdir -p 'runs/a b'; touch runs/x.log") == 0
subprocess.check_call(["cp", "-r", "data", "runs"])
subprocess.check_call("mv *.log ../best.params", shell=True, cwd="runs")
assert os.popen("rm data/*").close() is None
assert os.system("rm absent && rm helper.py") == 256
print(sorted(glob.glob("*/*")), os.path.getsize("best.params"), os.path.exists("helper.py"))
""")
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
def test_other_commands_are_refused_without_the_backstop(protected, call):
    result = protected(f"import os, subprocess, sys; {call}")
    assert result.returncode == 1
    assert "mxlint protects your files" in result.stderr


def test_other_commands_run_read_only_with_the_backstop(protected, landlock):
    program = """
import os
os.system("sort -r data/rows.csv | head -1; echo lost > best.params; find runs -delete")
os.system("chmod 600 best.params")
"""
    result = protected(program, backstop=True)
    assert result.stdout == "3,4\n"
    assert "runs with your files read-only" in result.stderr
    assert "the program runs `chmod 600 best.params`" in result.stderr


def test_commands_that_only_read_always_run(protected):
    assert protected("import os; os.system('cat runs/log.txt')").stdout == "first\n"


def test_a_child_python_shares_the_view(protected):
    result = protected("""
import os, subprocess, sys
subprocess.check_call([sys.executable, "-c", "import shutil; shutil.rmtree('runs')"])
print(os.path.exists("runs"))
""")
    assert result.stdout == "False\n", result.stderr
