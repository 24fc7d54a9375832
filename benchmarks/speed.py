"""Time mxlint beside flake8, ruff and TorchFix, and print the table as Markdown.

    python benchmarks/speed.py FOLDER

FOLDER is the unpacked wheel of gluoncv 0.10.5.post0; it is copied, never changed. Runs that are
compared take turns, and each figure is the median of their wall times, or with --cpu of their
processor times, which other work on the machine disturbs less. Needs Linux or macOS.
"""

import argparse
import compileall
import contextlib
import importlib
import itertools
import json
import math
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import psutil

from mxlint.engine.pool import core_count

BIN = Path(sys.executable).parent
MXLINT = [str(BIN / "mxlint"), "check", "--output-format", "concise"]
RUFF = [str(BIN / "ruff"), "check", "--isolated", "--no-cache", "--output-format", "concise", "."]
FLAKE8 = [sys.executable, "-m", "flake8", "--isolated"]
# flake8 runs every plugin that it finds, selected or not. The peer must not pay for mxlint's.
PLAIN_FLAKE8 = [
    sys.executable,
    "-c",
    "import sys\n"
    "from flake8.main.cli import main\n"
    "from flake8.plugins import finder\n"
    "find = finder.find_plugins\n"
    "finder.find_plugins = lambda *a: [p for p in find(*a) if p.package != 'mxlint']\n"
    "sys.exit(main())",
    "--isolated",
    ".",
]
EDITED_LINES = 500
PATIENCE = 25
"""A run on ten times the code is stopped when it has taken this many times as long."""
LARGE_FILE_UNITS = 150
LARGE_PROJECT_FILES = 20_000
IMPORTS = "import mxnet as mx\nfrom mxnet import gluon\nfrom mxnet.gluon import nn\n"
UNIT = """
class Net{n}(nn.Block):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential()
        self.body.add(nn.Dense(64, activation="relu"), nn.Dense(10))

    def forward(self, x):
        return mx.nd.relu(self.body(x))

def train{n}(dataset):
    net, total = Net{n}(), 0
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for x, y in gluon.data.DataLoader(dataset, batch_size=32):
        with mx.autograd.record():
            loss = gluon.loss.L2Loss()(net(x), y)
        loss.backward()
        trainer.step(32)
        total += loss.mean().asscalar()
    return total
"""


MEASURES_CPU = False


class Cost(NamedTuple):
    seconds: float
    megabytes: float = 0.0
    processor_seconds: float = 0.0


def run(command: list[str], folder: Path, limit: float = 900) -> Cost:
    """The time (infinite if stopped at `limit`) and the peak memory of the largest process."""
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        timer = threading.Timer(limit, process.kill)
        timer.daemon = True
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        text = errors.read().decode(errors="replace")
    if seconds >= limit:
        return Cost(math.inf, math.nan)
    if process.returncode not in (0, 1) or "Traceback" in text:
        sys.exit(f"{command[0]} failed with status {process.returncode}:\n{text[-2000:]}")
    processor_seconds = usage.ru_utime + usage.ru_stime
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(processor_seconds if MEASURES_CPU else seconds, megabytes, processor_seconds)


def patience(once: Cost) -> float:
    """The limit is in wall time, which a busy machine stretches."""
    return PATIENCE * once.seconds * (10 if MEASURES_CPU else 1)


def cold(folder: Path, limit: float = 900) -> Cost:
    shutil.rmtree(folder / ".mxlint_cache", ignore_errors=True)
    return run(MXLINT, folder, limit)


def by_turns(rounds: int, *measures: Callable[[], Cost]) -> list[Cost]:
    samples = [[measure() for measure in measures] for _ in range(rounds)]
    return [
        Cost(median(cost.seconds for cost in costs), max(cost.megabytes for cost in costs))
        for costs in zip(*samples, strict=True)
    ]


def new_project(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").touch()
    return folder


def copy_sources(source: Path, target: Path, skipped: tuple[str, ...] = ()) -> Path:
    for path in source.rglob("*.py"):
        relative = path.relative_to(source)
        if relative.parts[0] not in skipped:
            (target / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target / relative)
    return target


def files_to_edit(project: Path, count: int) -> list[Path]:
    """The files that import MXNet and are nearest to 500 lines long."""
    texts = {path: path.read_bytes() for path in sorted(project.rglob("*.py"))}
    users = [
        path for path, text in texts.items() if b"import mxnet" in text or b"from mxnet" in text
    ]
    return sorted(users, key=lambda path: abs(texts[path].count(b"\n") - EDITED_LINES))[:count]


def after_edits(command: list[str], files: list[Path], project: Path) -> list[float]:
    seconds = []
    for path in files:
        run(MXLINT, project)
        path.write_bytes(path.read_bytes() + b"\nedited = True\n")
        seconds.append(run([*command, str(path)], project).seconds)
    return seconds


class Editor:
    """Just enough of a language client."""

    def __init__(self, project: Path) -> None:
        self.server = subprocess.Popen(
            [MXLINT[0], "server"], cwd=project, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.server.stdin and self.server.stdout
        self.input, self.output = self.server.stdin, self.server.stdout
        options: dict[str, Any] = {
            "processId": None,
            "rootUri": project.as_uri(),
            "capabilities": {},
        }
        self.send("initialize", options, id=1)
        self.receive()
        self.send("initialized", {})

    def clock(self) -> float:
        if MEASURES_CPU:
            return sum(psutil.Process(self.server.pid).cpu_times()[:2])
        return time.perf_counter()

    def close(self) -> None:
        self.server.kill()
        self.server.wait()

    def send(self, method: str, params: object, **more: object) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.input.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.input.flush()

    def receive(self) -> Any:
        headers = {}
        while line := self.output.readline().strip():
            name, _, value = line.partition(b":")
            headers[name.lower()] = value
        return json.loads(self.output.read(int(headers[b"content-length"])))

    def await_diagnostics(self, uri: str, revision: int) -> None:
        while True:
            params = self.receive().get("params", {})
            if params.get("uri") == uri and params.get("version", revision) == revision:
                return

    def time_edits(self, path: Path, count: int) -> float:
        """From a change to its first diagnostics, the server's own delay included."""
        uri, text, seconds = path.as_uri(), path.read_text(encoding="utf-8"), []
        opened = {"uri": uri, "languageId": "python", "version": 0, "text": text}
        self.send("textDocument/didOpen", {"textDocument": opened})
        self.await_diagnostics(uri, 0)
        for revision in range(1, count + 1):
            change = {
                "textDocument": {"uri": uri, "version": revision},
                "contentChanges": [{"text": f"{text}\ntyped = {revision}\n"}],
            }
            start = self.clock()
            self.send("textDocument/didChange", change)
            self.await_diagnostics(uri, revision)
            seconds.append(self.clock() - start)
        self.send("textDocument/didClose", {"textDocument": {"uri": uri}})
        return median(seconds)


def row(name: str, ours: str, peer: str, ratio: float) -> None:
    print(f"| {name} | {ours} | {peer} | {ratio:.3g} |", flush=True)


def whole_project(project: Path, rounds: int) -> tuple[Cost, Cost]:
    ours, flake8 = by_turns(rounds, lambda: cold(project), lambda: run(PLAIN_FLAKE8, project))
    shown = f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB"
    peer, ratio = f"flake8 {flake8.seconds:.2f} s", ours.seconds / flake8.seconds
    row("Cold, whole project", shown, peer, ratio)
    warm, ruff = by_turns(5 * rounds, lambda: run(MXLINT, project), lambda: run(RUFF, project))
    peer, ratio = f"ruff, no cache {ruff.seconds:.2f} s", warm.seconds / ruff.seconds
    row("Nothing changed", f"{warm.seconds:.2f} s", peer, ratio)
    return ours, flake8


def edits(project: Path, flake8: Cost) -> None:
    files = files_to_edit(project, 5)
    timings = {
        "One file edited, command line": after_edits(MXLINT, files, project),
        "One file edited, flake8 plugin": after_edits(FLAKE8, files, project),
    }
    run(MXLINT, project)
    with contextlib.closing(Editor(project)) as editor:
        typing = [editor.time_edits(path, 3) for path in files]
    timings["An edit in the language server, to the first diagnostics"] = typing
    for name, seconds in timings.items():
        shown = f"{median(seconds):.2f} s (slowest file {max(seconds):.2f} s)"
        row(name, shown, "flake8, whole project", median(seconds) / flake8.seconds)


def without_mxnet(scratch: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    project = copy_sources(library, new_project(scratch / "stdlib"), ("site-packages", "test"))
    ours, flake8 = cold(project).seconds, run(PLAIN_FLAKE8, project).seconds
    name = "Standard library without its tests, cold"
    row(name, f"{ours:.2f} s", f"flake8 {flake8:.2f} s", ours / flake8)


def growth(name: str, small: Cost, large: Cost) -> None:
    for what, unit, one, ten in (
        ("time", "s", small.seconds, large.seconds),
        ("memory", "MB", small.megabytes, large.megabytes),
    ):
        row(f"{name}: {what}", f"{ten:.1f} {unit}", f"once: {one:.1f} {unit}", ten / one)


def many_files(source: Path, scratch: Path, once: Cost) -> None:
    project = new_project(scratch / "many")
    for number in range(10):
        copy_sources(source, project / f"copy{number}")
    growth("Ten times the files", once, cold(project, patience(once)))


def one_large_file(scratch: Path) -> None:
    costs: list[Cost] = []
    for units in (LARGE_FILE_UNITS, 10 * LARGE_FILE_UNITS):
        project = new_project(scratch / f"large{units}")
        body = (UNIT.format(n=number) for number in range(units))
        (project / "large.py").write_text("".join(itertools.chain([IMPORTS], body)))
        costs.append(cold(project, patience(costs[0])) if costs else cold(project))
    growth("One file ten times as long", *costs)


def small_file_in_large_project(source: Path, scratch: Path) -> None:
    """A short library file that one script imports, alone and among copies of the source."""
    project = new_project(scratch / "monorepo")
    (project / "small.py").write_text(IMPORTS + UNIT.format(n=0))
    (project / "script.py").write_text("from small import train0\n\ntrain0([])\n")

    def check() -> Cost:
        shutil.rmtree(project / ".mxlint_cache", ignore_errors=True)
        return run([*MXLINT, "small.py"], project)

    [alone] = by_turns(3, check)
    for number in range(math.ceil(LARGE_PROJECT_FILES / len(list(source.rglob("*.py"))))):
        copy_sources(source, project / f"copy{number}")
    [among] = by_turns(3, check)
    name = f"One short file among {LARGE_PROJECT_FILES:,}, cold"
    peer = f"alone {alone.seconds:.2f} s"
    row(name, f"{among.seconds:.2f} s", peer, among.seconds / alone.seconds)


def phases(project: Path) -> None:
    """Print the processor seconds of each phase, in one process. An edit's are the mean of five."""

    def measure(*paths: Path) -> dict[str, float]:
        command = [sys.executable, Path(__file__).resolve().with_name("phases.py"), *paths]
        return dict(json.loads(subprocess.check_output(command, cwd=project)))

    shutil.rmtree(project / ".mxlint_cache", ignore_errors=True)
    whole, edited = measure(), []
    for path in files_to_edit(project, 5):
        run(MXLINT, project)
        path.write_bytes(path.read_bytes() + b"\nedited = True\n")
        edited.append(measure(path))
    edit = {name: mean(each[name] for each in edited) for name in whole}
    print("\n| Processor seconds | Cold | An edit |\n|---|---|---|")
    for name in whole:
        print(f"| {name} | {whole[name]:.2f} | {edit[name]:.2f} |")
    print(f"| In all | {sum(whole.values()):.2f} | {sum(edit.values()):.2f} |")
    flake8 = run([*PLAIN_FLAKE8, "--jobs", "1"], project)
    print(f"| flake8, whole project | {flake8.processor_seconds:.2f} | |")


def hardware() -> str:
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        return next(line.partition(":")[2].strip() for line in lines if "model name" in line)
    return platform.machine()


def main() -> None:
    parts = ("edits", "stdlib", "many", "large", "monorepo", "torchfix", "phases")
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="the unpacked gluoncv wheel")
    parser.add_argument("--rounds", type=int, default=3, help="of the whole-project runs")
    parser.add_argument("--skip", nargs="+", choices=parts, default=[])
    parser.add_argument("--torchfix", help="its command; it needs an environment of its own")
    parser.add_argument("--cpu", action="store_true", help="measure processor time, not wall time")
    args = parser.parse_args()
    global MEASURES_CPU
    MEASURES_CPU = args.cpu
    if not any(args.folder.rglob("*.py")):
        parser.error(f"{args.folder} holds no Python files")
    torchfix = shutil.which(args.torchfix or "torchfix")
    if not torchfix and "torchfix" not in args.skip:
        parser.error("TorchFix was not found: pass --torchfix COMMAND or --skip torchfix")

    # As pip does for the peers; an editable install may have no bytecode yet.
    for package in ("mxlint", "mxlint.rules"):
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=1)
    tools = ", ".join(f"{name} {version(name)}" for name in ("libcst", "flake8", "ruff"))
    print(f"{hardware()}, {core_count()} cores; Python {platform.python_version()}, {tools}\n")
    print("| Run | mxlint | Against | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        project = copy_sources(args.folder, new_project(scratch / "project"))
        ours, flake8 = whole_project(project, args.rounds)
        if "edits" not in args.skip:
            edits(project, flake8)
        if "stdlib" not in args.skip:
            without_mxnet(scratch)
        if "many" not in args.skip:
            many_files(args.folder, scratch, ours)
        if "large" not in args.skip:
            one_large_file(scratch)
        if "monorepo" not in args.skip:
            small_file_in_large_project(args.folder, scratch)
        if torchfix and "torchfix" not in args.skip:
            seconds = run([os.path.abspath(torchfix), "."], project).seconds
            peer, ratio = f"TorchFix {seconds:.1f} s", ours.seconds / seconds
            row("Cold, whole project", f"{ours.seconds:.2f} s", peer, ratio)
        if "phases" not in args.skip:
            phases(project)


if __name__ == "__main__":
    main()
