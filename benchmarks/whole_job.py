"""Is the whole-job figure of `mxlint compare` that of plain runs?

Each case is a folder with slow.py and expert.py. Their main loop is given a length at which
slow.py takes about `--seconds`. Both then run to their end without mxlint, by turns, and
`compare` judges the same pair. Run it on an idle machine. It prints a Markdown table, and exits
with 1 if a figure is more than 20% off.
"""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from mxlint.api import compare

# The first loop over a `range` of a few hundred or more, at the top level or in `main`.
MAIN_LOOP = re.compile(r"^((?:    )?for \w+ in range\()(?:\d{4,}|[2-9]\d\d)(\):)", re.MULTILINE)
SCRIPTS = ("slow.py", "expert.py")
ROUNDS = 3
FURTHEST = 1.2


def set_passes(case: Path, folder: Path, passes: int) -> None:
    for name in SCRIPTS:
        text, count = MAIN_LOOP.subn(rf"\g<1>{passes}\2", (case / name).read_text(), count=1)
        if not count:
            sys.exit(f"{case / name} has no main loop over a range")
        (folder / name).write_text(text)


def plain_seconds(python: str, name: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        variables = {**os.environ, "TMPDIR": scratch}
        subprocess.run([python, name], env=variables, capture_output=True, check=True)
        return time.perf_counter() - began


def give_an_end(case: Path, folder: Path, python: str, seconds: float) -> None:
    passes = 2
    while True:
        set_passes(case, folder, passes)
        took = plain_seconds(python, SCRIPTS[0])
        if took > seconds / 4:
            set_passes(case, folder, max(passes, round(passes * seconds / took)))
            return
        passes *= 4


@contextlib.contextmanager
def inside_a_copy(case: Path):
    start = os.getcwd()
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(case, Path(scratch, "case"))
        os.chdir(folder)
        try:
            yield folder
        finally:
            os.chdir(start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="such as fixtures/gains/tuned/*")
    parser.add_argument("--python", required=True, help="with MXNet 1.9.1, OpenCV and Flask")
    parser.add_argument("--python2", required=True, help="with MXNet 2.0.0b1")
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    print("| Program | Plain runs | Whole job | Off by | Step |\n|---|---|---|---|---|")
    misses = 0
    for case in (each.resolve() for each in args.cases):
        title = (case / "slow.py").read_text().partition("\n")[0]
        python = os.path.abspath(args.python2 if "MXNet 2" in title else args.python)
        with inside_a_copy(case) as folder:
            give_an_end(case, folder, python, args.seconds)
            rounds = [[plain_seconds(python, name) for name in SCRIPTS] for _ in range(ROUNDS)]
            [result] = compare(*SCRIPTS, python=python, profile=False).results
        print(case.name, rounds, result.old, result.new, result.reason, file=sys.stderr)
        plain, said = median(old / new for old, new in rounds), result.speedup or 0
        misses += not 2 - FURTHEST <= said / plain <= FURTHEST
        figures = f"{plain:.2f}x | {said:.2f}x | {said / plain - 1:+.0%}"
        print(f"| `{case.name}` | {figures} | {result.step_speedup or 0:.2f}x |", flush=True)
    return bool(misses)


if __name__ == "__main__":
    sys.exit(main())
