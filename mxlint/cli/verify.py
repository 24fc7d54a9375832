"""`mxlint verify` and `mxlint compare`."""

from __future__ import annotations

import argparse
import dataclasses
import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mxlint.cli.progress import ProgressLine
from mxlint.engine.errors import UsageError
from mxlint.report.measurement import full, html, json, markdown
from mxlint.report.text import palette_for, printable
from mxlint.verify.gate import Gate
from mxlint.verify.isolation.allowance import EVERYTHING
from mxlint.verify.launch.interruptions import interrupt_on_signals
from mxlint.verify.launch.programs import names_program
from mxlint.verify.options import DEFAULT_BUDGET, Options
from mxlint.verify.results import Interrupted, Measurement, VerifyError

_PROGRAM = "a script, a notebook, or FILE.py:BUILDER for a net with no script"
_ALLOW_NETWORK = "--allow-network"


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    parser.epilog = "Whatever follows -- is passed to the program."
    add = parser.add_argument
    if command == "verify":
        add("target", metavar="TARGET", help=_PROGRAM)
        add("--select", action="append", metavar="CODES", help="measure only these rules' findings")
        add("--ignore", action="append", metavar="CODES", help="leave out these rules' findings")
        add("--mxnet-version", metavar="X.Y", help="the MXNet that fixes are written for")
        add("--fix", action="store_true", help="write the fixes that are accepted")
        add("--unsafe-fixes", action="store_true", help="also accept fixes with open assumptions")
        add("--diff", action="store_true", help="print those fixes as a patch, and write nothing")
        add(
            "--time-limit",
            type=float,
            metavar="SECONDS",
            help="stop after this long, with the best result so far",
        )
    else:
        add("old", metavar="OLD", help=_PROGRAM)
        add("new", metavar="NEW", nargs="?", help="the program to measure against it")
        add(
            "--rev",
            metavar="REF",
            help="run OLD as it was at this Git revision; NEW may be left out",
        )
        add("--new-python", metavar="EXE", help="another interpreter for NEW")
    add("-m", "--module", action="store_true", help="programs are module names, as for python -m")
    add("--python", metavar="EXE", help="the interpreter that has MXNet (default: this one)")
    add("--device", help="auto (the default), cpu, cpu:N, gpu or gpu:N")
    add(
        "--budget",
        type=float,
        default=DEFAULT_BUDGET,
        metavar="SECONDS",
        help="time for each result, after start-up (default: %(default)g)",
    )
    add(
        "--input-shape",
        action="append",
        type=_shape,
        default=[],
        metavar="N,C,H,W",
        help="for a net with no script: the shape of an input; once for each",
    )
    add("--train", action="store_true", help="for a net with no script: train it")
    add(
        _ALLOW_NETWORK,
        action="append",
        nargs="?",
        const=EVERYTHING,
        default=[],
        metavar="HOSTS",
        help="let the program reach these hosts, or all; it runs many times, with its loops cut",
    )
    add(
        "--allow-unguarded",
        action="store_true",
        help="run even where the kernel cannot keep native code from changing your files",
    )
    add(
        "--fail-on",
        action="append",
        default=[],
        metavar="VERDICTS",
        help="exit with status 1 on these, such as slower,changed,broke",
    )
    add(
        "--max-slowdown",
        type=_percent,
        metavar="PERCENT",
        help="exit with status 1 if the new side takes more than this much longer",
    )
    add("--output-format", choices=("full", "json", "markdown"), default="full")
    add("--html", metavar="FILE", help="also write the report as one page")
    add("-q", "--quiet", action="store_true", help="show no progress")
    for name in ("parse_args", "parse_intermixed_args"):
        setattr(
            parser, name, functools.partial(_parse_with_bare_allow_network, getattr(parser, name))
        )


def _parse_with_bare_allow_network(parse: Callable[..., Any], words: list[str], *rest: Any) -> Any:
    """Parse, but keep argparse from reading `--allow-network train.py` as a host `train.py`."""
    words = list(words)
    has_modules = not {"-m", "--module"}.isdisjoint(words)
    for index, word in enumerate(words[:-1]):
        is_the_flag = word.startswith("--allow-n") and _ALLOW_NETWORK.startswith(word)
        if is_the_flag and names_program(words[index + 1], has_modules):
            words[index] = f"{_ALLOW_NETWORK}={EVERYTHING}"
    return parse(words, *rest)


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"[,x]", text.strip("()[] ,"))
    if not all(size.strip().isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(f"expected sizes such as 32,3,224,224, not {text!r}")
    return tuple(map(int, sizes))


def _percent(text: str) -> float:
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number such as 5, not {text!r}") from None


def run(args: argparse.Namespace) -> int:
    if args.html:
        _check_page_path(Path(args.html))
    interrupt_on_signals()
    progress = ProgressLine(args.quiet)
    try:
        try:
            gate = Gate(args.fail_on, args.max_slowdown)
            report = _measure(args, progress)
        finally:
            progress.clear()
    except VerifyError as error:
        print("mxlint:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 2
    except KeyboardInterrupt as interruption:
        if isinstance(interruption, Interrupted):
            _show(interruption.measurement, args)
        print("mxlint: interrupted; the measured programs were stopped", file=sys.stderr)
        return 130
    _show(report, args)
    failures = gate.failures(report)
    for complaint in (*failures, *(f"--fix could not write {path}" for path in report.unwritten)):
        print("mxlint:", printable(complaint), file=sys.stderr)
    if report.unwritten or gate.unjudged(report):
        return 2
    return 1 if failures else 0


def _show(report: Measurement, args: argparse.Namespace) -> None:
    """Print the report. With `--diff`, it goes to stderr and stdout has only the patch."""
    stream = sys.stdout
    if args.command == "verify" and args.diff:
        lines = report.diff.split("\n")
        shown = (printable(line.expandtabs(4)) for line in lines) if stream.isatty() else lines
        stream.write("\n".join(shown))
        stream = sys.stderr
    if args.output_format == "full":
        stream.write(full.render(report, palette_for(stream).has_colour))
    else:
        stream.write({"json": json, "markdown": markdown}[args.output_format].render(report))
    if args.html:
        Path(args.html).write_text(html.render(report), "utf-8", errors="backslashreplace")


def _check_page_path(page: Path) -> None:
    """Reject a bad `--html` path before minutes are spent on measuring."""
    if page.suffix in (".py", ".ipynb"):
        raise UsageError(f"--html {page} would write a page over a program")
    if page.is_dir() or not os.access(page if page.exists() else page.parent, os.W_OK):
        raise UsageError(f"--html {page}: no file can be written there")


def _measure(args: argparse.Namespace, progress: ProgressLine) -> Measurement:
    # Most flags set the option of the same name.
    names = {field.name for field in dataclasses.fields(Options)}
    options = Options(
        arguments=args.program_args,
        input_shapes=args.input_shape,
        stdin=sys.stdin,
        progress=progress.show,
        **{name: value for name, value in vars(args).items() if name in names},
    )
    if args.command == "compare":
        from mxlint.verify.comparison import compare_programs

        return compare_programs(args.old, args.new, options)
    from mxlint.verify.verification import verify_program

    return verify_program(args.target, dataclasses.replace(options, fix=args.fix and not args.diff))
