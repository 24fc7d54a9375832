"""Run programs on a fork server, and compare what they print and write."""

import json
import math
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)")
# Generated programs start each line that holds a duration with this word.
DURATION = re.compile(r"^took .*", re.MULTILINE)


class Outcome(NamedTuple):
    status: int
    printed: str
    errors: str
    files: dict


class Runner:
    """A fork server in one interpreter. Use it as a context manager."""

    def __init__(self, python):
        self._server = subprocess.Popen(
            [python, "-B", str(Path(__file__).with_name("fork_server.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.communicate()

    def run(self, folder, scripts=("main.py",)):
        """Run the scripts in one namespace, as a notebook runs cells, in a copy of the folder."""
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(folder, os.path.join(scratch, "program"))
            request = json.dumps({"folder": copy, "scripts": list(scripts)})
            print(request, file=self._server.stdin, flush=True)
            answer = self._server.stdout.readline()
        if not answer:
            raise RuntimeError(f"the fork server in {self._server.args[0]} has stopped")
        return Outcome(**json.loads(answer))


def difference(before, after):
    """The first thing that a user could tell apart, rounding aside, or None."""
    if before.status != after.status:
        return f"exit status {before.status} became {after.status}\n{after.errors[-1500:]}"
    old, new = (DURATION.sub("took", each.printed).splitlines() for each in (before, after))
    return _difference(old, new, "output") or _difference(before.files, after.files, "files")


def _difference(old, new, place):
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() != new.keys():
            return f"{place}: {sorted(old)} became {sorted(new)}"
        keys = old
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            return f"{place}: {len(old)} items became {len(new)}"
        keys = range(len(old))
    else:
        return None if _is_same(old, new) else f"{place}: {old!r:.300} became {new!r:.300}"
    found = (_difference(old[key], new[key], f"{place}[{key!r}]") for key in keys)
    return next(filter(None, found), None)


def _is_same(old, new):
    if isinstance(old, float) and isinstance(new, float):
        return math.isclose(old, new, rel_tol=1e-3, abs_tol=2e-4) or repr(old) == repr(new)
    if isinstance(old, str) and isinstance(new, str):
        old, new = _words_and_numbers(old), _words_and_numbers(new)
        return len(old) == len(new) and all(
            a == b or (isinstance(a, float) and isinstance(b, float) and _is_same(a, b))
            for a, b in zip(old, new, strict=True)
        )
    return old == new


def _words_and_numbers(text):
    """Whole numbers stay text: a count must match exactly."""
    parts = NUMBER.split(text)
    return [
        float(part) if index % 2 and not part.lstrip("-").isdigit() else part
        for index, part in enumerate(parts)
    ]
