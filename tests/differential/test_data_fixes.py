"""Unless a fix of MX3xx or MX4xx has an open assumption, it suits every input and option."""

import shutil

import marked
import pytest
from data_programs import variations
from marked import FIXTURES, case_id
from outcomes import difference
from trials import write_files

from mxlint.engine.check import Checker
from mxlint.engine.settings import load_settings

CASES = {f"{code}-{piece.name}": (code, piece, text) for code, piece, text in variations()}
OPEN = [name for name, (_, piece, _) in CASES.items() if "open" in piece.conditions]
FALLBACKS = {
    "MX402": ("return cell.unroll(", "raise SystemExit(3, "),
    "MX407": ("except Exception:", "except ():"),
}
"""How to switch a guard's other branch off. It would hide that the fast one never works."""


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
    fixed, fallback = (after / "main.py").read_text(), FALLBACKS.get(CASES[name][0])
    for options in dict.fromkeys(["", piece.sections.get("argv", "")]):
        is_fast = fallback and not options and "guarded" not in piece.conditions
        assert not fallback or fallback[0] in fixed
        (after / "main.py").write_text(fixed.replace(*fallback) if is_fast else fixed)
        for folder in (before, after):
            (folder / "argv").write_text(options)
        original = runner.run(before)
        assert bool(original.status) == ("fails" in piece.conditions), original.errors
        assert original.printed
        assert difference(original, runner.run(after)) is None


@pytest.mark.parametrize(
    ("name", "limit", "lower"),
    [
        ("MX301-plain", ">= 2 ** 30", ">= 2 ** 90"),
        ("MX407-plain", "size > 10 ** 7", "size > 10"),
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


@pytest.mark.parametrize(
    "piece", ["stored_graph", "stored_graph_mixes_the_rows", "option_mixes_the_rows"]
)
def test_the_last_row_shows_a_net_that_plainly_mixes_rows(piece, tmp_path, runner_for):
    name = f"MX407-{piece}"
    before, version = lay_out(name, tmp_path / "before")
    (before / "argv").write_text(CASES[name][1].sections.get("argv", ""))
    after, runner = fixed_copy(name, before, tmp_path / "after"), runner_for(version)
    assert difference(runner.run(before), runner.run(after)) is None


@pytest.mark.parametrize("name", ["MX409-plain", "MX409-labels_change_late"])
def test_the_frozen_layers_run_once_for_each_sample(name, tmp_path, runner_for):
    before, version = lay_out(name, tmp_path / "before")
    script = fixed_copy(name, before, tmp_path / "after") / "main.py"
    counter = 'body.register_forward_hook(lambda *given: print("body"))\nfor epoch in'
    script.write_text(script.read_text().replace("for epoch in", counter))
    assert runner_for(version).run(script.parent).printed.count("body") == 24 / 8


@pytest.mark.parametrize("case", sorted(FIXTURES.glob("MX407/run*")), ids=case_id)
def test_each_form_of_loop_runs_in_batches(case, tmp_path, runner_for):
    version = "2.0" if case.name.startswith("run2_") else "1.9"
    folder = marked.lay_out(case, tmp_path / "case")
    marked.check(folder, "--select", "MX407", "--fix", "--unsafe-fixes", "--mxnet-version", version)
    scripts = [each for each in folder.glob("*.py") if FALLBACKS["MX407"][0] in each.read_text()]
    assert scripts
    for each in scripts:
        each.write_text(each.read_text().replace(*FALLBACKS["MX407"]))
    outcome = runner_for(version).run(folder, [case.name if case.is_file() else "main.py"])
    assert outcome.status == 0, outcome.errors
