"""What the isolation and the driver tell each other, through files in the scratch folder."""

import os

KERNEL, PYTHON_WITH_LANDLOCK, PYTHON_ALONE = "kernel", "python with landlock", "python alone"
KIND = "kind"
"""This file names the kind of view, and on a second line why it is not `KERNEL`."""
NOTICES = "notices"
"""Each line is one thing that the isolation changed. They are shown if the program fails."""
HINTS = "hints"
"""Each line gives a likely cause of failure that has nothing to do with isolation."""
SEGMENTS, SEMAPHORES = "segments", "semaphores"
"""Each line names shared memory that the program created."""
CLOSED = "closed"
"""This file exists if the network is closed, and holds the process id of the driver (mxlint)."""
LOOKUPS = "lookups"
"""Each line has a host's name, the port, the addresses that were found, and the user's line."""
TRACES = "traces"
"""Threads write their Python stacks to this file when the driver signals them."""
LAST_REFUSAL = "last-refusal"
"""The driver writes the time and thread of its latest refusal here; see `network.REFUSAL`."""
STOP = "stop"
"""Says, as a `stops.Stop` in JSON, where the program failed after a refused connection."""
GIVE_UP = "give-up"
"""A named pipe. The driver opens it to end a program that waits for the network."""
SCRATCH_VARIABLE = "MXLINT_SCRATCH"
"""Holds the scratch folder's path. A process with this value counts as one of the program's."""


class Refused(PermissionError):
    """The program asked for something that could not be kept away from the user's files."""

    def __init__(self, message: str) -> None:
        super().__init__("mxlint protects your files while it measures: " + message)


class Unguarded(Exception):
    """This machine cannot isolate the program. The message reads on from "/path/to/python "."""


def notice(text: str) -> None:
    append_line(NOTICES, " ".join(text.split()))


def append_line(name: str, line: str) -> None:
    """Add to a file in the scratch folder, which any of the program's processes may do."""
    scratch = os.environ.get(SCRATCH_VARIABLE)
    if scratch:
        with open(os.path.join(scratch, name), "ab") as file:
            file.write(os.fsencode(line + "\n"))
