"""Unless a fix of MX3xx or MX4xx has an open assumption, it suits every input and option."""

import shutil

import pytest
from data_programs import variations
from outcomes import difference
from trials import write_files

from mxlint.engine.check import Checker
from mxlint.engine.settings import load_settings

CASES = {f"{code}-{piece.name}": (code, piece, text) for code, piece, text in variations()}
OPEN = [name for name, (_, piece, _) in CASES.items() if "open" in piece.conditions]


def lay_out(name, folder):
    _, piece, text = CASES[name]
    version = "2.0" if "v2" in piece.conditions else "1.9"
    settings = f'[tool.mxlint]\nmxnet-version = "{version}"\n'
    return write_files({"main.py": text, "argv": "", "pyproject.toml": settings}, folder), version


def checker(name, folder):
    settings = load_settings(folder, no_cache=True, select=[CASES[name][0]], unsafe_fixes=True)
    return Checker(settings, jobs=1)


def open_assumptions(name, folder):
    """Those of each fix that is offered."""
    report = checker(name, folder).check([folder])
    assert not report.errors
    fixes = [each.fix for each in report.diagnostics if each.fix]
    return [[each.text for each in fix.rests_on if each.kind == "open"] for fix in fixes]


def fixed_copy(name, before, after):
    shutil.copytree(before, after)
    assert not checker(name, after).fix([after]).write()
    assert (after / "main.py").read_text() != (before / "main.py").read_text()
    return after


@pytest.mark.parametrize("name", OPEN)
def test_what_no_run_can_settle_is_left_open(name, tmp_path):
    assert all(open_assumptions(name, lay_out(name, tmp_path / "case")[0]))


@pytest.mark.parametrize("name", [name for name in CASES if name not in OPEN])
def test_a_fix_without_open_assumptions_does_no_harm(name, tmp_path, runner_for):
    piece = CASES[name][1]
    before, version = lay_out(name, tmp_path / "before")
    assert open_assumptions(name, before) == [[]]
    after, runner = fixed_copy(name, before, tmp_path / "after"), runner_for(version)
    for options in dict.fromkeys(["", piece.sections.get("argv", "")]):
        for folder in (before, after):
            (folder / "argv").write_text(options)
        original = runner.run(before)
        assert bool(original.status) == ("fails" in piece.conditions), original.errors
        assert original.printed
        assert difference(original, runner.run(after)) is None


@pytest.mark.parametrize(
    ("name", "limit", "lower"),
    [
        ("MX407-plain", "max_samples=64", "max_samples=7"),
        ("MX409-plain", "max_bytes=2 ** 30", "max_bytes=100"),
        ("MX409-labels_change_late", "max_bytes=2 ** 30", "max_bytes=9000"),
    ],
)
def test_the_results_do_not_depend_on_the_limits(name, limit, lower, tmp_path, runner_for):
    before, version = lay_out(name, tmp_path / "before")
    script = fixed_copy(name, before, tmp_path / "after") / "main.py"
    assert limit in script.read_text()
    script.write_text(script.read_text().replace(limit, lower))
    runner = runner_for(version)
    assert difference(runner.run(before), runner.run(script.parent)) is None
