"""Several projects, several users, and files with awkward names."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from mxlint.cli import main
from mxlint.fixes.write import write_changes
from mxlint.source.document import read_document

SLOW = """\
import mxnet as mx
from mxnet.gluon import nn

net = nn.HybridSequential()
net.add(nn.Dense(8), nn.Dense(2))
net.initialize()
for step in range(1000):
    net(mx.nd.ones((4, 4)))
"""
SETTINGS = '[tool.mxlint]\nselect = ["MX001", "MX101"]\n'


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def mxlint(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write({"pyproject.toml": SETTINGS})
    return lambda *arguments: (main(["check", *arguments]), *capsys.readouterr())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
def test_a_fix_by_a_member_of_the_group_keeps_owner_and_group():
    owner, member, team = 61001, 61002, 61003
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "a.py")
        Path(path).write_text("the old text\n")
        for each, mode in ((folder, 0o775), (path, 0o664)):
            os.chown(each, owner, team)
            os.chmod(each, mode)
        old, new = read_document(path), read_document(path, b"new\n")
        if (child := os.fork()) == 0:
            try:
                os.setgroups([team])
                os.setgid(member)
                os.setuid(member)
                write_changes({path: old}, {path: new}, [])
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        status = os.stat(path)
        assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == (owner, team, 0o664)
        assert (Path(path).read_text(), os.listdir(folder)) == ("new\n", ["a.py"])


STOPPED_WHILE_WRITING = """
import os, sys
from mxlint.cli import main
os.fsync = lambda _: os.kill(os.getpid(), int(sys.argv[1]))
main(["check", "--no-cache", *sys.argv[2:]])
"""


@pytest.mark.parametrize(
    ("stop", "flags"),
    [(signal.SIGTERM, ["--fix", "--unsafe-fixes"]), (signal.SIGHUP, ["--write-baseline"])],
)
def test_a_signal_while_writing_leaves_whole_files_and_no_others(mxlint, stop, flags):
    write({"a.py": SLOW})
    command = [sys.executable, "-c", STOPPED_WHILE_WRITING, str(int(stop)), *flags]
    assert (
        subprocess.run(command, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)).returncode
        == -stop
    )
    assert set(os.listdir()) - {"mxlint-baseline.json"} == {"a.py", "pyproject.toml"}
    assert (
        "hybridize" in Path("a.py").read_text()
        or "MX101" in Path("mxlint-baseline.json").read_text()
    )


@pytest.mark.parametrize("first", ["src/__init__.py", "src/new.ipynb", "src"])
def test_a_path_to_check_is_never_taken_for_the_baseline(mxlint, first):
    write({"src/__init__.py": "", "src/new.ipynb": "", "src/a.py": SLOW})
    status, _, err = mxlint("--write-baseline", first, "src/a.py")
    assert status == 2 and "put the paths before `--write-baseline`" in err
    assert Path("src/__init__.py").read_text() == Path("src/new.ipynb").read_text() == ""


def test_a_baseline_keeps_its_link_and_its_mode(mxlint):
    write({"a.py": SLOW, "ci/real.json": ""})
    os.chmod("ci/real.json", 0o640)
    os.symlink("ci/real.json", "link.json")
    assert mxlint("--write-baseline", "link.json")[0] == 0
    assert os.path.islink("link.json") and os.stat("ci/real.json").st_mode & 0o777 == 0o640
    assert mxlint("--baseline", "link.json")[0] == 0


@pytest.mark.parametrize("paths", [[], ["one", "two"]])
def test_each_project_gets_the_baseline_that_it_reads(mxlint, paths):
    write({"tool.py": ""})
    for name in ("one", "two"):
        write({f"{name}/a.py": SLOW, f"{name}/pyproject.toml": SETTINGS + 'baseline = "b.json"'})
    assert mxlint(*paths, "--write-baseline")[0] == 0
    for name in ("one", "two"):
        [entry] = json.loads(Path(name, "b.json").read_text())["findings"]
        assert entry["path"] == "a.py"
    assert mxlint(*paths)[0] == 0 and not os.path.exists("mxlint-baseline.json")


BAD_SETTINGS = ["selct = []", "select = ['MX777']", "select = [", "baseline = 'missing.json'"]


@pytest.mark.parametrize("setting", BAD_SETTINGS)
@pytest.mark.parametrize("paths", [[], ["bad/b.py", "a.py"]])
def test_bad_settings_fail_their_project_alone(mxlint, setting, paths):
    write({"a.py": SLOW, "bad/b.py": SLOW, "bad/pyproject.toml": f"[tool.mxlint]\n{setting}"})
    status, out, err = mxlint(*paths, "--output-format", "json")
    assert status == 2 and [each["path"] for each in json.loads(out)] == ["a.py"]
    [line] = err.splitlines()
    assert f"{os.sep}bad{os.sep}" in line
    assert mxlint("a.py")[::2] == (1, "")


@pytest.mark.parametrize("pattern", ["bad", "bad/*", "bad/**", "bad/*.py"])
def test_bad_settings_of_an_excluded_project_do_not_matter(mxlint, pattern):
    write({"a.py": SLOW, "bad/b.py": SLOW, "bad/pyproject.toml": "[tool.mxlint]\nselct = []"})
    write({"pyproject.toml": f"{SETTINGS}exclude = ['{pattern}']"})
    assert mxlint()[::2] == (1, "")


def test_flake8_reports_bad_settings_only_on_their_projects_files(mxlint):
    write({"a.py": SLOW, "bad/b.py": SLOW, "bad/pyproject.toml": "[tool.mxlint]\nselct = []"})
    command = [sys.executable, "-m", "flake8", "-j1", "--select=MX", "--format=%(path)s %(code)s"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert lines == ["./a.py MX101", "./bad/b.py MX000"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("setup.cfg", "[mxlint]"), ("tox.ini", "[a]\n[tool:mxlint]"), ("mxlint.toml", "ignore = []")],
)
def test_settings_in_a_file_that_is_not_read_get_a_warning(mxlint, name, text):
    write({"a.py": "", "setup.cfg": "[flake8]\n# [mxlint]"})
    assert mxlint()[::2] == (0, "")
    write({name: text})
    status, _, err = mxlint()
    assert status == 0 and name in err and "[tool.mxlint] in pyproject.toml" in err


@pytest.mark.parametrize("name", ["训练.py", "a b é.py", os.fsdecode(b"\xff\n.py")])
def test_patch_finds_the_file_whatever_its_name_and_encoding(mxlint, name):
    write(
        {
            name: ("# coding: gbk\n" + SLOW.replace("net", "网").replace("mx网", "mxnet")).encode(
                "gbk"
            )
        }
    )
    command = [sys.executable, "-m", "mxlint", "check", "--diff", "--unsafe-fixes"]
    diff = subprocess.run(command, capture_output=True).stdout
    subprocess.run(["patch", "-p0", "--batch"], input=diff, check=True)
    assert "网.hybridize(" in Path(name).read_text("gbk")


@pytest.mark.parametrize("output_format", ["full", "concise", "github"])
@pytest.mark.parametrize("name", ["::error::x.py", " ::error::x.py", "##[error]x.py"])
def test_a_files_name_is_no_workflow_command(mxlint, output_format, name):
    write({name: SLOW})
    status, out, _ = mxlint("--output-format", output_format)
    assert status == 1 and "##[" not in out
    assert not any(line.lstrip().startswith("::error::") for line in out.splitlines())


def test_sarif_doubles_braces(mxlint):
    write({"a.py": "x = {\n"})
    [result] = json.loads(mxlint("--output-format", "sarif")[1])["runs"][0]["results"]
    assert "'{{' was never closed" in result["message"]["text"]


def test_a_project_without_mxnet_and_an_installed_package_get_no_cache(mxlint, tmp_path):
    write(
        {"a.py": "import os", "env/site-packages/p/setup.py": "", "env/site-packages/p/a.py": SLOW}
    )
    assert mxlint()[0] == 0
    assert mxlint("env/site-packages/p")[0] == 1
    assert not list(tmp_path.rglob(".mxlint_cache"))
