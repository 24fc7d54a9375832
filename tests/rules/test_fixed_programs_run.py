"""Fixtures named `run_*` (MXNet 1.9) and `run2_*` (2.0) print the same before and after a fix."""

import pytest
from marked import CASES, CORRECTING, FIXTURES, case_id, check, lay_out
from outcomes import NUMBER, difference

RUNNABLE = [case for case in CASES if case.name.startswith(("run_", "run2_"))]


@pytest.mark.parametrize("case", RUNNABLE, ids=case_id)
def test_prints_the_same_after_the_fix(case, tmp_path, runner_for):
    is_version_2 = case.name.startswith("run2_")
    runner = runner_for("2.0" if is_version_2 else "1.9")
    folder = lay_out(case, tmp_path / "case")
    scripts = [case.name if case.is_file() else "main.py"]
    original = runner.run(folder, scripts)
    assert original.status == 0, original.errors
    assert NUMBER.search(original.printed)
    before = {path: path.read_text() for path in folder.rglob("*.py")}

    flags = ["--select", case.parent.name, "--fix", "--unsafe-fixes"]
    check(folder, *flags, *(["--mxnet-version", "2.0"] if is_version_2 else []))

    assert {path: path.read_text() for path in before} != before
    assert difference(original, runner.run(folder, scripts)) is None


@pytest.mark.parametrize("code", CORRECTING)
def test_a_correction_gives_the_right_results(code, tmp_path, runner_for):
    runner = runner_for("1.9")
    folder = lay_out(FIXTURES / code / "pair", tmp_path / "pair")
    wanted = runner.run(folder, ["fast.py"])
    check(folder, "--select", code, "--fix", "--unsafe-fixes")
    assert wanted.status == 0, wanted.errors
    assert (folder / "slow.py").read_text() != (FIXTURES / code / "pair/slow.py").read_text()
    assert difference(wanted, runner.run(folder, ["slow.py"])) is None
