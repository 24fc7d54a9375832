"""Fixtures named `run_*` (MXNet 1.9) and `run2_*` (2.0) print the same before and after a fix."""

import re
import subprocess
import sys

import pytest
from marked import CASES, case_id, lay_out

NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")
RUNNABLE = [case for case in CASES if case.name.startswith(("run_", "run2_"))]


def output(python, script):
    run = subprocess.run(
        [python, script.name], cwd=script.parent, capture_output=True, text=True, timeout=300
    )
    assert run.returncode == 0, run.stderr
    return NUMBER.sub("#", run.stdout), [float(each) for each in NUMBER.findall(run.stdout)]


@pytest.mark.parametrize("case", RUNNABLE, ids=case_id)
@pytest.mark.usefixtures("plain_mxnet")
def test_prints_the_same_after_the_fix(case, tmp_path, request):
    is_version_2 = case.name.startswith("run2_")
    python = request.getfixturevalue("mxnet2_python" if is_version_2 else "mxnet_python")
    folder = lay_out(case, tmp_path / "case")
    script = folder / (case.name if case.is_file() else "main.py")
    words, numbers = output(python, script)
    before = {path: path.read_text() for path in folder.rglob("*.py")}

    flags = ["--select", case.parent.name, "--fix", "--unsafe-fixes", "--no-cache"]
    flags += ["--mxnet-version", "2.0"] if is_version_2 else []
    subprocess.run([sys.executable, "-m", "mxlint", "check", *flags], cwd=folder, check=False)

    assert {path: path.read_text() for path in before} != before
    assert numbers
    assert output(python, script) == (words, pytest.approx(numbers, rel=1e-3, abs=2e-4))
