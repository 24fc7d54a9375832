import json
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mxlint.engine import index, scheduler
from mxlint.engine.cache import Cache
from mxlint.engine.check import Checker
from mxlint.source import lower, serial

BARE = "import mxnet as mx\nmx.toy()\n"


def entries(project):
    return [path for path in (project.root / ".mxlint_cache").iterdir() if "." not in path.name]


def test_only_programs_that_loaded_an_edited_file_run_again(project, analysed):
    project.write({"n.py": "N = 1", "a.py": "import mxnet, n\nmxnet.toy(n.N)", "b.py": BARE})
    assert project.found() == ["b.py:2 MX901"]
    analysed.clear()
    assert project.found() == ["b.py:2 MX901"]
    assert analysed == []
    project.write({"n.py": "N = 0", "unrelated.py": ""})
    assert project.found() == ["a.py:2 MX901", "b.py:2 MX901"]
    assert analysed == ["a.py"]


def test_an_edit_that_keeps_size_and_time_is_seen(project, monkeypatch):
    monkeypatch.setattr(index, "_SETTLING_NS", 0)
    project.write({"a.py": "import mxnet\nmxnet.toy(1)\n"})
    before = os.stat(project.path("a.py"))
    assert project.found() == []
    project.write({"a.py": "import mxnet\nmxnet.toy(0)\n"})
    os.utime(project.path("a.py"), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.found() == ["a.py:2 MX901"]


def test_a_new_mxlint_or_target_starts_afresh(project, analysed, monkeypatch):
    project.write({"a.py": BARE}).found()
    project.found(mxnet_version="1.2")
    monkeypatch.setattr(scheduler, "own_version", lambda: "next")
    project.found()
    assert analysed == ["a.py"] * 3


def test_a_file_that_changes_during_the_check_is_checked_again(project):
    project.write({"a.py": BARE})
    checker = project.checker()
    edits = iter([{"a.py": "\n\n" + BARE}])
    checker._scheduler._progress = lambda *_: project.write(next(edits, {}))
    assert project.brief(checker.check([project.root])) == ["a.py:4 MX901"]


@pytest.mark.parametrize("seed", range(6))
def test_the_cache_and_a_long_lived_checker_never_change_an_answer(project, seed):
    draw = random.Random(seed)
    names = ["a.py", "b.py", "c.py", "s/a.py", "s/b.py", "s/__init__.py", "b/__init__.py"]
    lines = [
        *(f"from {module} import N" for module in ("a", "b", "c", "s.a", "s.b", ".b")),
        *("from c import *", "import s; N = s.a.N", "N = 0", "N = 1", "N = 'veto'"),
        *("mx.toy(N)", "mx.toy(N)", "mx.toy()  # noqa", "def f(x): mx.toy(x)"),
        *("from a import f; f(N)", "from b import f; f(0)"),
    ]
    lasting, findings = project.checker(), 0
    for _ in range(25):
        name, action = draw.choice(names), draw.random()
        if action < 0.15:
            (project.root / name).unlink(missing_ok=True)
        elif action < 0.25 and entries(project):
            entry = draw.choice(sorted(entries(project)))
            entry.write_bytes(entry.read_bytes()[: draw.randrange(80)] + draw.randbytes(9))
        else:
            head = draw.choice(["import mxnet as mx"] * 8 + ["", "def ("])
            project.write({name: "\n".join([head, *draw.choices(lines, k=4)])})
        cold = project.checker(no_cache=True).check([project.root])
        assert cold.errors == []
        assert project.checker().check([project.root]) == cold == lasting.check([project.root])
        for path in draw.sample(cold.files, min(1, len(cold.files))):
            own = [each for each in cold.diagnostics if each.path == path]
            assert project.checker().check([path]).diagnostics == own
        findings += len(cold.diagnostics)
    assert findings


def test_a_cache_that_came_with_the_repository_is_never_read(tmp_path):
    Cache(str(tmp_path)).put("name", "1", b"planted")
    assert Cache(str(tmp_path)).get("name", "1") == b"planted"
    assert Cache(str(tmp_path)).get("name", "2") is None
    os.rename(tmp_path / ".mxlint_cache", tmp_path / "archive")
    shutil.copytree(tmp_path / "archive", tmp_path / ".mxlint_cache")
    assert Cache(str(tmp_path)).get("name", "1") is None


def test_links_in_the_cache_are_not_followed(project, tmp_path):
    project.write({"a.py": BARE}).found()
    victim = tmp_path / "victim"
    victim.write_text("mine")
    for entry in entries(project):
        entry.unlink()
        entry.symlink_to(victim)
    assert project.found() == ["a.py:2 MX901"]
    assert victim.read_text() == "mine"
    shutil.rmtree(project.path(".mxlint_cache"))
    (tmp_path / "elsewhere").mkdir()
    os.symlink(tmp_path / "elsewhere", project.path(".mxlint_cache"))
    assert project.found() == ["a.py:2 MX901"]
    assert os.listdir(tmp_path / "elsewhere") == []


def test_a_cache_that_cannot_be_written_is_done_without(project):
    assert project.write({"a.py": BARE, ".mxlint_cache": "a file"}).found() == ["a.py:2 MX901"]


def test_no_cache_writes_nothing(project):
    project.write({"a.py": BARE}).found(no_cache=True)
    assert sorted(os.listdir(project.root)) == ["a.py", "pyproject.toml"]


def test_runs_at_the_same_time_agree(project):
    project.write({f"m{number}.py": BARE for number in range(8)})
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: project.found(), range(8)))
    assert answers == [[f"m{number}.py:2 MX901" for number in range(8)]] * 8


def test_one_process_without_a_cache_serialises_nothing(project, monkeypatch):
    monkeypatch.setattr(serial, "dump", None)
    assert project.write({"a.py": BARE}).found(no_cache=True) == ["a.py:2 MX901"]


def test_an_edit_to_unsaved_text_parses_only_the_part_around_it(project, monkeypatch):
    functions = [f"def f{n}():\n" + f"    x = {n}\n" * 60 for n in range(10)]
    checker, path = project.write({"a.py": ""}).checker(), project.path("a.py")
    assert checker.check([path], {path: "".join(functions) + BARE}).diagnostics[0].line == 612
    parsed, parse = [], lower._parse
    monkeypatch.setattr(
        lower, "_parse", lambda text, a, b: parsed.append(text[a:b]) or parse(text, a, b)
    )
    functions[4] += "    y = 1\n"
    assert checker.check([path], {path: "".join(functions) + BARE}).diagnostics[0].line == 613
    assert parsed == [functions[4]]


RECALLED = {
    "pyproject.toml": "[tool.mxlint]\nbaseline = 'base.json'",
    "base.json": '{"version": 1, "findings": []}',
    ".git/HEAD": "",
    ".gitignore": "",
    "setup.cfg": "",
    "a.py": "import sys; sys.path.append('far/lib')\nimport mxnet, n\nmxnet.toy(n.N)\n",
    "far/other.txt": "",
    "sub/pyproject.toml": "[tool.mxlint]\ndevice = 'cpu'",
    "sub/b.py": BARE,
    "c.py": BARE,
}
ACCEPTED = {"path": "c.py", "code": "MX901", "source": "mx.toy()", "count": 1}


@pytest.mark.parametrize(
    "change",
    [
        {"c.py": BARE.replace("toy", "yot")},
        {"sub/deep/new.py": BARE},
        {"far/lib/n.py": "N = 0"},
        {".gitignore": "c.py"},
        {"setup.cfg": "[mxlint]"},
        {"base.json": json.dumps({"version": 1, "findings": [ACCEPTED]})},
        {"sub/pyproject.toml": "[tool.mxlint]\nexclude = ['b.py']"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_last_report_is_recalled_until_anything_changes(project, monkeypatch, change):
    monkeypatch.setattr(index, "_SETTLING_NS", 0)
    project.write(RECALLED)
    first = [project.checker().check_or_recall([project.root]) for _ in range(2)]
    with monkeypatch.context() as patch:
        patch.setattr(Checker, "check", None)
        assert project.checker().check_or_recall([project.root]) == first[0]
    project.write(change)
    fresh = project.checker(no_cache=True).check([project.root])
    assert project.checker().check_or_recall([project.root]) == fresh != first[0]


def test_a_report_is_not_kept_if_a_file_changed_after_the_check_began(project, monkeypatch):
    monkeypatch.setattr(index, "_SETTLING_NS", 0)
    project.write({"a.py": BARE}).found()
    check = Checker.check

    def slow_check(*arguments):
        report = check(*arguments)
        time.sleep(0.02)  # Longer than a tick of the file system's clock.
        project.write({"a.py": "import mxnet\n"})
        return report

    with monkeypatch.context() as patch:
        patch.setattr(Checker, "check", slow_check)
        assert project.checker().check_or_recall([project.root]).diagnostics
    assert project.checker().check_or_recall([project.root]).diagnostics == []
