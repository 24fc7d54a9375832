"""One launch of a program under the probe: start it, talk to it, freeze it, leave nothing."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mxlint.verify.file_changes import FileChanges, read_changes
from mxlint.verify.probe.instrument import is_user_file
from mxlint.verify.programs import Program, Statement
from mxlint.verify.results import Failure, VerifyError

Message = dict[str, Any]

IMPORT_SECONDS = 120.0

_LAUNCHER = str(Path(__file__).with_name("probe") / "launch.py")
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")
_OUT_OF_MEMORY = re.compile(r"out of memory|MemoryError|ALLOC_FAILED", re.IGNORECASE)


class ProgramFailed(Exception):
    def __init__(self, program: Program, failure: Failure) -> None:
        super().__init__(failure.message)
        self.program, self.failure = program, failure

    @property
    def is_out_of_memory(self) -> bool:
        return bool(_OUT_OF_MEMORY.search(self.failure.message))


class Process:
    def __init__(self, program: Program, folder: Path, silence: float) -> None:
        self.program = program
        self.environment: Message = {}
        self.devices: list[Message] = []
        self._folder, self._silence = folder, silence
        self._socket, self._far_end = socket.socketpair()
        self._received = bytearray()
        self._heard = time.monotonic()
        self._child: subprocess.Popen[bytes] | None = None

    def start(self, device: str, watched: Sequence[Statement], task: Mapping[str, object]) -> None:
        spec = {**self._describe_program(), **task, "device": device, "watched": watched}
        (self._folder / "spec.json").write_text(json.dumps(spec))
        variables = {"PYTHONHASHSEED": "0", **os.environ, "MPLBACKEND": "Agg"}
        if device.startswith("cpu"):
            variables["CUDA_VISIBLE_DEVICES"] = ""
        with open(self._folder / "stderr", "wb") as errors, self._far_end:
            try:
                self._child = subprocess.Popen(
                    [self.program.python, _LAUNCHER, str(self._folder / "spec.json")],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=errors,
                    cwd=self.program.working_folder,
                    env=variables,
                    pass_fds=[self._far_end.fileno()],
                    # A group, not a session: if mxlint is killed, the system hangs up on it.
                    preexec_fn=os.setpgrp,
                )
            except OSError as error:
                raise VerifyError(f"cannot run {self.program.python}: {error.strerror}") from None

    def _describe_program(self) -> Message:
        program, folder = self.program, self._folder
        (folder / "scratch").mkdir()
        replacements = {}
        for number, (path, data) in enumerate(program.replacements.items()):
            replacements[path] = str(folder / f"replacement-{number}")
            Path(replacements[path]).write_bytes(data)
        source = program.generated_source()
        if source is not None:
            (folder / "source").write_text(source, encoding="utf-8")
        return {
            "path": program.entry,
            "module": program.module,
            "source": None if source is None else str(folder / "source"),
            "arguments": program.arguments,
            "import_folder": program.import_folder,
            "replacements": replacements,
            "scratch": str(folder / "scratch"),
            "stacks": str(folder / "scratch" / "stacks"),
            "channel": self._far_end.fileno(),
        }

    def ask(self, order: Message) -> Message:
        """Let the program run for one order. It is frozen again afterwards, workers and all."""
        self._heard = time.monotonic()
        with contextlib.suppress(OSError):  # if it has died, `poll` says how
            self._socket.sendall(json.dumps(order).encode() + b"\n")
        self._signal(signal.SIGCONT)
        return answers([self])[0]

    def file_changes(self) -> FileChanges:
        """What the program has written and deleted so far. Call it before the launch ends."""
        return read_changes(self._folder / "scratch", False, self.program.replacements)

    def fileno(self) -> int:
        return self._socket.fileno()

    def poll(self) -> Message | None:
        """The next answer, if it has come. Raises ProgramFailed."""
        assert self._child
        status = self._child.poll()
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while data := self._socket.recv(1 << 20, socket.MSG_DONTWAIT):
                self._received += data
                self._heard = time.monotonic()
        while (end := self._received.find(b"\n")) >= 0:
            message: Message = json.loads(self._received[:end])
            del self._received[: end + 1]
            if self._is_answer(message):
                self._signal(signal.SIGSTOP)
                return message
        if status is not None:
            raise self._died(status)
        # Loading MXNet from a cold disk takes long, however small the budget.
        silence = self._silence if self.environment else max(self._silence, IMPORT_SECONDS)
        if time.monotonic() - self._heard > silence:
            self._child.send_signal(signal.SIGUSR2)  # makes it write down where it stands
            time.sleep(0.3)
            raise self._stopped(
                f"it made no progress for {silence:g} seconds "
                "(if it is slow and not hung, raise --budget)"
            )
        return None

    def _is_answer(self, message: Message) -> bool:
        match message["kind"]:
            case "environment":
                self.environment = message
            case "device":
                self.devices.append(message)
            case "unusable":
                raise VerifyError(f"{self.program.python} {message['message']}")
            case "failed":
                place = (message["places"] or [(None, None)])[-1]
                raise ProgramFailed(self.program, self.program.failure(message["message"], *place))
            case kind:
                return bool(kind != "alive")
        return False

    def _died(self, status: int) -> Exception:
        said = "".join(self._read("stderr").strip().splitlines()[-1:])
        if not (self._folder / "scratch" / "stacks").exists():
            need = "cannot run the probe, which needs Python 3.6 or later"
            return VerifyError(f"{self.program.python} {need}: {said}".removesuffix(": "))
        if status < 0:
            return self._stopped(f"it was ended by a signal: {signal.strsignal(-status)}")
        return self._stopped(f"it left abruptly with status {status}: {said}".removesuffix(": "))

    def _stopped(self, message: str) -> ProgramFailed:
        main_thread = self._read("scratch/stacks").strip().rpartition("\n\n")[2]
        frames = [(_unescaped(path), int(line)) for path, line in _FRAME.findall(main_thread)]
        place = next((frame for frame in frames if is_user_file(frame[0])), (None, None))
        return ProgramFailed(self.program, self.program.failure(message, *place))

    def _read(self, name: str) -> str:
        return (self._folder / name).read_text(errors="replace")

    def _signal(self, number: int) -> None:
        if self._child:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)

    def end(self) -> None:
        if self._child:
            self._signal(signal.SIGSTOP)
            members = _group_members(self._child.pid)
            self._signal(signal.SIGKILL)
            self._child.wait()
            # Batches on their way from a worker live in shared memory, which outlasts processes.
            for pid in {self._child.pid, *members}:
                for segment in glob.glob(f"/dev/shm/mx_{pid:08x}_*"):
                    Path(segment).unlink(missing_ok=True)
        self._socket.close()
        self._far_end.close()


def _unescaped(path: str) -> str:
    """A stack that is written during a crash or a hang spells what is not ASCII as escapes."""
    return _ESCAPE.sub(lambda escape: chr(int(escape[0][2:], 16)), path)


def _group_members(group: int) -> list[int]:
    members = []
    for entry in glob.glob("/proc/[0-9]*"):
        with contextlib.suppress(OSError):
            if os.getpgid(pid := int(entry.removeprefix("/proc/"))) == group:
                members.append(pid)
    return members


@contextlib.contextmanager
def launch(
    program: Program,
    device: str,
    silence: float,
    watched: Sequence[Statement],
    task: Mapping[str, object],
) -> Iterator[Process]:
    """`silence` is how long the program may go without a step before it counts as hung."""
    with tempfile.TemporaryDirectory(prefix="mxlint-", ignore_cleanup_errors=True) as folder:
        process = Process(program, Path(folder).resolve(), silence)
        try:
            process.start(device, watched, task)
            yield process
        finally:
            process.end()


def answers(processes: Sequence[Process]) -> list[Message]:
    """One answer from each. When several fail, the failure of the earliest listed is raised."""
    found: dict[Process, Message | ProgramFailed] = {}
    while True:
        for process in processes:
            if process not in found:
                try:
                    if message := process.poll():
                        found[process] = message
                except ProgramFailed as failure:
                    found[process] = failure
        messages = []
        for process in processes:
            outcome = found.get(process)
            if outcome is None:
                break
            if isinstance(outcome, ProgramFailed):
                raise outcome
            messages.append(outcome)
        else:
            return messages
        select.select([process for process in processes if process not in found], [], [], 0.2)
