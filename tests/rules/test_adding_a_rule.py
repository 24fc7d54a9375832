"""The guide's example works as written, and the questions that it lists exist."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

from marked import FIXTURES, MARK

from mxlint.analysis import events, program

GUIDE = (FIXTURES.parent / "docs" / "adding-a-rule.md").read_text()
WITH_MORE_RULES = """
import sys, mxlint.rules, mxlint.cli
mxlint.rules.__path__.append(sys.argv[1])
sys.exit(mxlint.cli.main(sys.argv[2:]))
"""


def test_the_example_needs_no_registering(tmp_path):
    expected = []
    for name, text in re.findall(r"^`(\S+\.py)`\n\n```python\n(.*?)^```", GUIDE, re.M | re.S):
        # A folder of its own, since the installed families cannot be added to.
        path = tmp_path / Path(name).parts[0] / Path(name).name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        lines = enumerate(text.split("\n"), 1)
        expected += [(path.name, number) for number, line in lines if MARK.search(line)]

    flags = ["check", "--no-cache", "--select", "MX599", "--output-format", "json", "."]
    command = [sys.executable, "-c", WITH_MORE_RULES, tmp_path / "rules", *flags]
    run = subprocess.run(command, cwd=tmp_path / "fixtures", capture_output=True, text=True)

    assert run.returncode == 1, run.stderr
    assert [(each["path"], each["line"]) for each in json.loads(run.stdout)] == expected


def test_the_listed_questions_exist():
    table = GUIDE.partition("| Question | Ask |")[2].partition("\n\n")[0]
    classes = {"Program": program.Program, "Arguments": events.Arguments, "Frame": events.Frame}
    asked = re.findall(r"`([\w.]+)\.(?!py`)(\w+)`", table)
    assert asked
    for owner, name in asked:
        holder = classes.get(owner) or importlib.import_module(f"mxlint.analysis.{owner}")
        assert hasattr(holder, name), f"{owner}.{name}"
