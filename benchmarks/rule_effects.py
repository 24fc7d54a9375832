"""Measure each rule's slow and fast pair, and record the effect for `mxlint explain` and the docs.

    python benchmarks/rule_effects.py --python PYTHON_WITH_MXNET [--budget SECONDS] [CODE ...]

Run it on an idle machine. Each figure is saved as soon as it is known.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rule_pages

from mxlint.api import compare
from mxlint.report.text import counted, printable
from mxlint.verify.environment import cpu_count, find_python, processor
from mxlint.verify.results import VerifyError

SHIM = Path(__file__).resolve().parents[1] / "tests" / "shim"
LONGEST_RUN = 120
LONGEST_LINE = 200


class NoEffect(Exception):
    """The pair gave nothing that is fit to record."""


def measure_speed(code, effect, python, budget):
    pair = rule_pages.pair_of(code)
    report = compare(*pair, python=python, device="cpu", budget=budget, profile=False)
    (result,) = report.results
    is_unexpected = result.verdict == "changed" and not effect["results_differ"]
    if is_unexpected or result.verdict in ("broke", "not-measured") or not result.step_speedup:
        raise NoEffect(f"{result.verdict}: {result.reason}")
    figures = {"verdict": result.verdict, "speedup": rounded(result.step_speedup)}
    if result.step_interval and all(map(math.isfinite, result.step_interval)):
        figures["interval"] = [rounded(bound) for bound in result.step_interval]
    if result.old and result.new:
        figures["step_seconds"] = [rounded(side.step_seconds) for side in (result.old, result.new)]
    return figures


def rounded(number):
    return float(f"{number:.4g}")


def measure_output(code, python):
    slow, fast = (run(python, program) for program in rule_pages.pair_of(code))
    if fast.returncode:
        raise NoEffect(f"fast.py fails: {last_line(fast)}")
    if last_line(slow) == last_line(fast):
        raise NoEffect(f"both programs end with {last_line(fast)!r}")
    return {"printed": [last_line(slow), last_line(fast)]}


def run(python, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(
            [python, *arguments],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(SHIM)},
            capture_output=True,
            text=True,
            timeout=LONGEST_RUN,
        )


def last_line(finished):
    """What a program printed last, or its error, without the time and place of MXNet's check."""
    lines = (finished.stderr if finished.returncode else finished.stdout).strip().splitlines()
    line = re.sub(r"\[\d\d:\d\d:\d\d\] \S+: ", "", lines[-1].strip()) if lines else "nothing"
    return printable(line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}...")


def setting(python):
    asked = run(python, "-c", "import mxnet; print(mxnet.__version__)")
    if asked.returncode:
        raise VerifyError(f"{python} cannot import MXNet: {last_line(asked)}")
    return {"mxnet": last_line(asked), "hardware": f"{processor()}, {counted(cpu_count(), 'core')}"}


def measure_all(effects, options):
    """The codes of the pairs that failed."""
    python, failed = find_python(options.python), []
    common = setting(python)
    for code in options.codes or effects:
        effect, start = effects[code], time.monotonic()
        if effect["kind"] == "gpu":
            print(f"{code}  not measured: the cost shows only on a GPU")
            continue
        try:
            if effect["kind"] == "output":
                outcome = measure_output(code, python)
            else:
                outcome = measure_speed(code, effect, python, options.budget)
            effect["measured"] = outcome | common
        except (NoEffect, VerifyError, subprocess.TimeoutExpired) as error:
            outcome, effect["measured"] = f"FAILED: {error}", None
            failed.append(code)
        print(f"{code}  {time.monotonic() - start:3.0f} s  {outcome}", flush=True)
        if not options.dry_run:
            rule_pages.write(effects)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("codes", nargs="*", type=str.upper, metavar="CODE", help="default: all")
    parser.add_argument("--python", metavar="EXE", help="the interpreter that has MXNet 1.9.1")
    parser.add_argument("--budget", type=float, default=8, help="seconds a pair (default: 8)")
    parser.add_argument("--dry-run", action="store_true", help="print the figures, record nothing")
    options, effects = parser.parse_args(), rule_pages.current_effects()
    if unknown := [code for code in options.codes if code not in effects]:
        parser.error(f"no rule with a pair has the code {', '.join(unknown)}")
    try:
        failed = measure_all(effects, options)
    except VerifyError as error:
        parser.error(str(error))
    if failed:
        sys.exit(f"no effect recorded for {', '.join(failed)}")


if __name__ == "__main__":
    main()
