"""Run `mxlint check` in one process, and print its processor seconds by phase, as JSON.

    python benchmarks/phases.py [PATH...]

A timer samples the stack. The time since the last sample goes to the innermost frame that belongs
to a phase. `speed.py` runs this.
"""

import contextlib
import io
import json
import re
import signal
import sys
import threading
import time
from functools import cache
from types import CodeType, FrameType

SAMPLE_SECONDS = 0.002
START_UP, REST = "Start-up and imports", "The rest"
# Each pattern is searched for in "file:function".
PHASES = {
    START_UP: r"<frozen importlib",
    "LibCST's parsing": r"/libcst/_parser/entrypoints|/source/lower.py:_parse",
    "Lowering": r"/source/syntax.py:fill",
    "Storing and loading trees": r"/source/serial.py",
    "Abstract run": r"/interpreter/roots.py:analyse",
    "Rules": r"/engine/programs.py:run_rules",
    "Planning fixes": r"/codemods/|/rules/.*/fix(\.py|/)|/rule.py:_with_uses",
    "Collecting garbage": r"/engine/pool.py:_collect",
}


@cache
def phase_of(code: CodeType) -> str | None:
    place = f"{code.co_filename}:{code.co_name}"
    if code.co_name == "<module>":
        return None
    return next((name for name, pattern in PHASES.items() if re.search(pattern, place)), None)


def innermost_phase(frame: FrameType | None) -> str:
    while frame:
        if phase := phase_of(frame.f_code):
            return phase
        frame = frame.f_back
    return REST


def main() -> None:
    seconds = dict.fromkeys([*PHASES, REST], 0.0)
    last_sample = seconds[START_UP] = time.process_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last_sample
        spent = time.process_time() - last_sample
        seconds[innermost_phase(frame)] += spent
        last_sample = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, SAMPLE_SECONDS)

    signal.signal(signal.SIGPROF, sample)
    signal.setitimer(signal.ITIMER_PROF, SAMPLE_SECONDS)
    from mxlint import cli
    from mxlint.source import deep

    # Python handles signals only in the main thread, so the work must stay there.
    vars(deep)["_DeepThread"] = threading.Thread
    sys.setrecursionlimit(deep.RECURSION_LIMIT)
    with contextlib.redirect_stdout(io.StringIO()):
        status = cli.main(["check", "--jobs", "1", "--output-format", "concise", *sys.argv[1:]])
    signal.signal(signal.SIGPROF, signal.SIG_IGN)
    if status > 1:
        sys.exit(status)
    print(json.dumps(seconds))


if __name__ == "__main__":
    main()
