"""What the file view tells the driver, through files in the scratch folder."""

import os

KERNEL, PYTHON_WITH_LANDLOCK, PYTHON_ALONE = "kernel", "python with landlock", "python alone"
KIND = "kind"
"""This file names the kind of view, and on a second line why it is not `KERNEL`."""
NOTICES = "notices"
"""Each line says what went differently from a plain run. They are shown if the program fails."""
HINTS = "hints"
"""The same, for causes other than isolation."""
SEGMENTS, SEMAPHORES = "segments", "semaphores"
"""Each line names shared memory that the program created."""
SCRATCH_VARIABLE = "MXLINT_SCRATCH"
"""Names the scratch folder. The driver also knows the program's processes by it."""


class Refused(PermissionError):
    """The program asked for something that could not be kept away from the user's files."""

    def __init__(self, message: str) -> None:
        super().__init__("mxlint protects your files while it measures: " + message)


def notice(text: str) -> None:
    append_line(NOTICES, " ".join(text.split()))


def append_line(name: str, line: str) -> None:
    """Add to a file in the scratch folder, which any of the program's processes may do."""
    scratch = os.environ.get(SCRATCH_VARIABLE)
    if scratch:
        with open(os.path.join(scratch, name), "ab") as file:
            file.write(os.fsencode(line + "\n"))
