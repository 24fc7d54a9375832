"""What the isolation and the driver tell each other, through files in the scratch folder."""

import os

KERNEL, PYTHON_WITH_LANDLOCK, PYTHON_ALONE = "kernel", "python with landlock", "python alone"
KIND = "kind"
"""This file names the kind of view, and on a second line why it is not `KERNEL`."""
NOTICES = "notices"
"""Each line says what went differently from a plain run. They are shown if the program fails."""
HINTS = "hints"
"""Each line gives a likely cause of failure that has nothing to do with isolation."""
SEGMENTS, SEMAPHORES = "segments", "semaphores"
"""Each line names shared memory that the program created."""
CLOSED = "closed"
"""Exists if the network is closed, and holds the driver's process id."""
LOOKUPS = "lookups"
"""Each line has a host's name, the port, the addresses that were found, and the user's line."""
TRACES = "traces"
"""The stacks that the driver has asked for."""
LAST_REFUSAL = "last-refusal"
"""Written by the driver; see `network.REFUSAL`."""
STOP = "stop"
"""Holds a `stops.Stop`."""
GIVE_UP = "give-up"
"""A named pipe. The driver opens it to end a program that waits for the network."""
SCRATCH_VARIABLE = "MXLINT_SCRATCH"
"""Names the scratch folder. The driver also knows the program's processes by it."""


class Refused(PermissionError):
    """The program asked for something that could not be kept away from the user's files."""

    def __init__(self, message: str) -> None:
        super().__init__("mxlint protects your files while it measures: " + message)


class Unguarded(Exception):
    """This machine cannot isolate the program. The message follows the interpreter's path."""


def notice(text: str) -> None:
    append_line(NOTICES, " ".join(text.split()))


def append_line(name: str, line: str) -> None:
    """Add to a file in the scratch folder, which any of the program's processes may do."""
    scratch = os.environ.get(SCRATCH_VARIABLE)
    if scratch:
        with open(os.path.join(scratch, name), "ab") as file:
            file.write(os.fsencode(line + "\n"))
