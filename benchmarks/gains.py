"""How much of a reference rewrite's gain does `mxlint verify --fix` get?

Each case is a folder with slow.py and expert.py, a model-written rewrite that prints the same.
mxlint fixes a copy of slow.py. All three then run without mxlint, by turns, and are timed from
their first printed line to their last. Run it on an idle machine. It prints a Markdown table, and
exits with 1 if a fixed program prints something else than the original.
"""

import argparse
import itertools
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

NUMBER = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?)")
LINES_TIMED = 5
# Rounding differences grow as a net trains, so later lines are not compared.
LINES_COMPARED = 3
ROUNDS = 3


class Run(NamedTuple):
    lines: list[str]
    seconds: float


class Score(NamedTuple):
    reference: float
    gain: float | None
    """None if the fixed program prints something else."""
    verify_seconds: float


def run(python: str, script: Path) -> Run:
    command = [python, "-u", script.name]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            command,
            cwd=script.parent,
            env={**os.environ, "TMPDIR": scratch},
            text=True,
            start_new_session=True,
            **pipes,
        ) as process,
    ):
        lines = itertools.islice(process.stdout, LINES_TIMED)
        stamped = [(line, time.perf_counter()) for line in lines]
        os.killpg(process.pid, 9)
    if len(stamped) < LINES_TIMED:
        return Run([], math.nan)
    return Run([line for line, _ in stamped[:LINES_COMPARED]], stamped[-1][1] - stamped[0][1])


def prints_the_same(one: Run, other: Run) -> bool:
    # Split at the numbers, which then have the odd positions.
    left, right = (NUMBER.split("".join(each.lines)) for each in (one, other))
    numbers = zip(map(float, left[1::2]), map(float, right[1::2]), strict=True)
    return left[::2] == right[::2] and all(
        math.isclose(*pair, rel_tol=0.005, abs_tol=0.002) for pair in numbers
    )


def score(case: Path, python: str, flags: list[str]) -> Score:
    with tempfile.TemporaryDirectory() as scratch:
        original = Path(shutil.copytree(case, Path(scratch, "original")))
        fixed = Path(scratch, "fixed")
        shutil.copytree(case, fixed, ignore=shutil.ignore_patterns("expert*"))
        began = time.monotonic()
        verify = [sys.executable, "-m", "mxlint", "verify", "slow.py", "--fix", "-q", *flags]
        subprocess.run([*verify, "--python", python], cwd=fixed, stdout=sys.stderr, check=False)
        took = time.monotonic() - began
        scripts = original / "slow.py", original / "expert.py", fixed / "slow.py"
        rounds = [[run(python, each) for each in scripts] for _ in range(ROUNDS)]
    slow, expert, ours = zip(*rounds, strict=True)
    if not slow[0].lines or not all(prints_the_same(slow[0], each) for each in slow + expert):
        sys.exit(f"{case}: slow.py and expert.py do not print the same {LINES_TIMED} lines")

    def gain(runs: tuple[Run, ...]) -> float:
        return median(each.seconds for each in slow) / median(each.seconds for each in runs)

    is_unharmed = all(prints_the_same(slow[0], each) for each in ours)
    return Score(gain(expert), gain(ours) if is_unharmed else None, took)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path, help="such as fixtures/gains/untuned/*")
    parser.add_argument("--python", required=True, help="with MXNet 1.9.1, OpenCV and Flask")
    parser.add_argument("--python2", required=True, help="with MXNet 2.0.0b1")
    parser.add_argument("--unsafe-fixes", action="store_true", help="passed to mxlint")
    args = parser.parse_args()
    flags = ["--unsafe-fixes"] if args.unsafe_fixes else []
    print("| Program | Reference rewrite | `verify --fix` | Seconds to verify |\n|---|---|---|---|")
    scores = []
    for case in args.cases:
        if not (case / "slow.py").is_file():
            parser.error(f"{case} holds no slow.py")
        title = (case / "slow.py").read_text().partition("\n")[0]
        python = os.path.abspath(args.python2 if "MXNet 2" in title else args.python)
        scores.append(found := score(case, python, flags))
        shown = f"{found.gain:.2f}x" if found.gain else "harmed"
        cells = f"`{case.name}`", f"{found.reference:.2f}x", shown, f"{found.verify_seconds:.0f}"
        print(f"| {' | '.join(cells)} |", flush=True)
    reference = geometric_mean(each.reference for each in scores)
    gain = geometric_mean(each.gain or 1 for each in scores)
    seconds = median(each.verify_seconds for each in scores)
    print(f"| Geometric mean; median | {reference:.2f}x | {gain:.2f}x | {seconds:.0f} |")
    print(f"\nShare of the gain, on a log scale: {math.log(gain) / math.log(reference):.2f}")
    return any(each.gain is None for each in scores)


if __name__ == "__main__":
    sys.exit(main())
