import json
import os
import shutil
import subprocess
from pathlib import Path

import nbformat
import pytest

pytestmark = pytest.mark.slow

REPOSITORY = Path(__file__).parents[2]
NEEDED = ["pyproject.toml", "README.md", "LICENSE", ".pre-commit-hooks.yaml", "mxlint", "rules"]


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def commit_all(folder):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "--no-gpg-sign", "-m", "Start")


def test_both_hooks_on_only_the_staged_files(project, tmp_path, run):
    hooks = tmp_path / "hooks"
    hooks.mkdir()
    for name in NEEDED:
        if (REPOSITORY / name).is_dir():
            skipped = shutil.ignore_patterns("__pycache__")
            shutil.copytree(REPOSITORY / name, hooks / name, ignore=skipped)
        else:
            shutil.copy(REPOSITORY / name, hooks)
    commit_all(hooks)
    commit_all(project)
    train = (project / "train.py").read_text("utf-8")
    cell = nbformat.v4.new_code_cell(
        "%matplotlib inline\n" + train.replace("meter.read(loss)", "1")
    )
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), project / "run.ipynb")
    with (project / "meter.py").open("a") as meter:
        meter.write("# Edited.\n")
    git(project, "add", "meter.py", "run.ipynb")

    environment = {**os.environ, "PRE_COMMIT_HOME": str(tmp_path / "home")}
    result = run("pre_commit", "try-repo", str(hooks), env=environment)

    assert result.returncode == 1, result.stdout
    checked, _, fixed = result.stdout.partition("- hook id: mxlint-fix")
    assert "meter.py:2:" in checked
    assert "run.ipynb:cell 1:10:" in checked
    assert "MX104" not in fixed
    assert "files were modified by this hook" in fixed
    notebook = json.loads((project / "run.ipynb").read_text("utf-8"))
    nbformat.validate(notebook)
    assert "hybridize(static_alloc=True" in notebook["cells"][0]["source"][9]
    assert (project / "train.py").read_text("utf-8") == train
