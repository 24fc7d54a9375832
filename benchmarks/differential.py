"""Run generated programs before and after the safe fixes, and count those that are harmed.

It tests the mxlint of the interpreter that runs it. The exit status is 1 if a program is harmed
or mxlint has an internal error.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "differential"))

from generator import generate  # noqa: E402
from outcomes import Runner  # noqa: E402
from trials import fix_graphs, fix_safely, try_program  # noqa: E402


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=200, help="how many to generate")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument(
        "--keep", type=Path, default=ROOT / "build/differential", help="where failures are kept"
    )
    parser.add_argument("--run-all", action="store_true", help="also run programs with no fix")
    parser.add_argument(
        "--graphs",
        action="store_true",
        help="make the graph fixes that have no open assumption, in place of the safe fixes",
    )
    for flag, variable, release in (
        ("--python", "MXLINT_TEST_MXNET", "1.9.1"),
        ("--python2", "MXLINT_TEST_MXNET2", "2.0.0b1"),
    ):
        default = os.environ.get(variable) or str(ROOT / f".venv-mxnet-{release}/bin/python")
        parser.add_argument(flag, default=default, help=f"an interpreter with MXNet {release}")
    args = parser.parse_args()
    for python in (args.python, args.python2):
        if not shutil.which(python):
            parser.error(f"{python} is no interpreter; `make test` builds it")
    return args


def run_trial(args, number, runners):
    program = generate(args.seed, number)
    with tempfile.TemporaryDirectory() as scratch:
        runner = runners[program.version]
        fix = fix_graphs if args.graphs else fix_safely
        trial = try_program(program, Path(scratch), runner, args.run_all, fix)
        failures = {
            "harmed": trial.harm,
            "invalid": trial.invalid,
            "error": "\n".join(trial.errors),
        }
        for kind, why in failures.items():
            if why:
                folder = args.keep / kind / f"{args.seed}-{number}"
                shutil.rmtree(folder, ignore_errors=True)
                shutil.copytree(scratch, folder)
                summary = " ".join([f"MXNet {program.version}", *sorted(trial.culprits)])
                (folder / "why.txt").write_text(f"{summary}\n{' '.join(program.pieces)}\n{why}\n")
                print(f"{folder}: {summary}: {why.splitlines()[0]:.100}", flush=True)
    return trial


def main():
    args = parse_arguments()
    with Runner(args.python) as first, Runner(args.python2) as second:
        numbers = range(args.first, args.first + args.programs)
        trials = [run_trial(args, number, {"1.9": first, "2.0": second}) for number in numbers]
    run = [each for each in trials if each.was_run]
    valid = [each for each in run if not each.invalid]
    fixed = [each for each in valid if each.codes]
    harmed = [each for each in fixed if each.harm]
    errors = sum(bool(each.errors) for each in trials)
    print(f"{len(trials)} programs, {len(run)} run, {len(valid)} of those valid")
    print(f"{len(fixed)} got a fix, {len(harmed)} harmed, {errors} with internal errors")
    for code, count in sorted(Counter(code for each in fixed for code in each.codes).items()):
        print(f"  {code}: {count} fixed, {sum(code in each.culprits for each in harmed)} harmed")
    print(f"{sum(os.times()[:4]) / max(len(trials), 1):.2f} CPU seconds a program")
    return int(bool(harmed or errors))


if __name__ == "__main__":
    sys.exit(main())
