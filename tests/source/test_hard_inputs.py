import json
import subprocess
import sys
from pathlib import Path

import pytest

from mxlint.source.deep import run_deep


def test_deep_input_is_parsed_or_refused_and_never_crashes():
    program = Path(__file__).with_name("hard_inputs.py")
    result = subprocess.run([sys.executable, program], capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
    for name, (within, beyond) in json.loads(result.stdout).items():
        assert within == "parsed", name
        assert beyond.startswith(("too deep to check", "too large to check")), name


def descend(levels):
    return levels and 1 + descend(levels - 1)


def test_run_deep_has_room_and_restores_the_limit():
    limit = sys.getrecursionlimit()
    assert run_deep(lambda: run_deep(lambda: descend(50_000))) == 50_000
    with pytest.raises(RecursionError):
        run_deep(lambda: descend(-1))
    assert sys.getrecursionlimit() == limit
