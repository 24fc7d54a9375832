"""docs/adding-evidence.md works as it is written, on a copy of the source."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUIDE = (ROOT / "docs" / "adding-evidence.md").read_text()


def apply_hunks(path, diff):
    text = path.read_text()
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        before = "".join(line[1:] for line in lines if line.startswith(" "))
        assert text.count(before) == 1, f"{path.name} has changed around {before!r}"
        text = text.replace(before, "".join(line[1:] for line in lines))
    path.write_text(text)


def test_the_guide_works(mxnet_python, folder):
    shutil.copytree(ROOT / "mxlint", folder / "mxlint")
    (folder / "tests" / "verify").mkdir(parents=True)
    shutil.copy(ROOT / "tests" / "verify" / "conftest.py", folder / "tests" / "verify")
    (folder / "tests" / "conftest.py").write_text(
        f"import pytest\n@pytest.fixture\ndef mxnet_python():\n    return {str(mxnet_python)!r}\n"
    )
    for name, diff in re.findall(r"```diff\n--- (\S+)\n(.*?)```", GUIDE, re.DOTALL):
        apply_hunks(folder / name, diff)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", GUIDE, re.DOTALL):
        (folder / name).write_text(code)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--basetemp={folder.parent / 'inner'}", "tests"],
        env={**os.environ, "PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout + done.stderr
