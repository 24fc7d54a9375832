"""Explains a failed launch: the end of its standard error, and what isolation may have done."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

from mxlint.verify.launch.cleanup import read_lines
from mxlint.verify.launch.programs import UserProgram
from mxlint.verify.probe.fileview import landlock
from mxlint.verify.probe.fileview.changes import written_files
from mxlint.verify.probe.fileview.notices import HINTS, KERNEL, KIND, NOTICES, PYTHON_WITH_LANDLOCK
from mxlint.verify.results import Failure

STDERR_LINES = 12

_STDERR_BYTES = 1 << 14
_LONGEST_LINE = 300
_MOST_NOTICES = 3
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_WRITE_REFUSED = re.compile(
    r"Permission denied|Read-only file system|Invalid cross-device link"
    r"|Value too large for defined data type"
)
_FILE_MISSING = re.compile(r"No such file|FileNotFound|ModuleNotFound|does not exist|not found")
_DISK_FULL = re.compile(r"No space left|Disk quota exceeded")


def stderr_tail(folder: Path) -> str:
    with open(folder / "stderr", "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _STDERR_BYTES))
        text = _TERMINAL_CODE.sub("", file.read().decode(errors="replace"))
    # A progress bar redraws its line after a carriage return.
    lines = (line.rstrip().rpartition("\r")[2][:_LONGEST_LINE] for line in text.split("\n"))
    return "\n".join([line for line in lines if line][-STDERR_LINES:])


def explained(failure: Failure, program: UserProgram, folder: Path) -> Failure:
    stderr = stderr_tail(folder)
    hints = _hints(f"{failure.message}\n{stderr}", program, folder / "scratch")
    return dataclasses.replace(failure, stderr=stderr, hints=tuple(hints))


def overlay_fault(failure: Failure, folder: Path) -> str | None:
    """The error, if the kernel overlay may have caused it and the Python view might not."""
    if not landlock.can_guard_files():
        return None  # the write that was refused would then be made for real
    error = _WRITE_REFUSED.search(f"{failure.message}\n{failure.stderr}")
    return error[0] if error and read_lines(folder / "scratch" / KIND) == [KERNEL] else None


def _hints(error_text: str, program: UserProgram, scratch: Path) -> Iterator[str]:
    kind, why_no_overlay = [*read_lines(scratch / KIND), "", ""][:2]
    causes = read_lines(scratch / NOTICES)[-_MOST_NOTICES:]
    if kind == PYTHON_WITH_LANDLOCK and not causes and _WRITE_REFUSED.search(error_text):
        causes.append(
            "Native libraries that mxlint does not know can only read your files. "
            "Let such a library write under tempfile.mkdtemp(), or create its file beforehand."
        )
    elif why_no_overlay and not causes and _names_written_file(error_text, scratch):
        causes.append(
            "Native libraries that mxlint does not know cannot see the files that the program "
            "wrote. If one reads such a file, create it beforehand."
        )
    elif kind == KERNEL and _WRITE_REFUSED.search(error_text):
        causes.append(
            "Under the kernel overlay, a program cannot write directly into a folder that has a "
            "mount point below it, nor change the files of another user or group."
        )
    if _DISK_FULL.search(error_text):
        causes.append("All writes go to the temporary folder. Set TMPDIR to one with more room.")
    if program.skips_shell_commands() and _FILE_MISSING.search(error_text):
        causes.append("A notebook's shell commands (`!` and `%%bash`) are not run. Run them first.")
    yield from read_lines(scratch / HINTS)[:1]
    for cause in causes:
        yield f"mxlint's isolation may be the cause. {cause}"
    if why_no_overlay and (causes or "mxlint protects your files" in error_text):
        yield (
            "The kernel overlay, under which any library or command can write, is off: "
            f"{why_no_overlay}."
        )


def _names_written_file(error_text: str, scratch: Path) -> bool:
    written = written_files(str(scratch)) if _FILE_MISSING.search(error_text) else []
    return any(os.path.basename(path) in error_text for path in written)
