"""What a rule says about a program, as plain data that can be cached and passed around."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Severity(str, Enum):
    """How much a finding matters. The value is what JSON and `--fail-on` call it."""

    WRONG = "wrong"
    """Wrong results or a crash."""
    LARGE = "large"
    """A large cost in time or memory."""
    SMALL = "small"
    """A small cost."""

    @property
    def rank(self) -> int:
        """Higher is more severe."""
        return ("small", "large", "wrong").index(self.value)

    @property
    def label(self) -> str:
        return "wrong results or crash" if self is Severity.WRONG else f"{self.value} cost"

    def __str__(self) -> str:
        return self.value


class Span(NamedTuple):
    """Offsets in code points into the text of the file at the absolute `path`."""

    path: str
    start: int
    end: int


class Edit(NamedTuple):
    """Replace a span, which may be empty. Lines of `text` end in "\\n", whatever the file uses."""

    span: Span
    text: str


class Note(NamedTuple):
    """Evidence for a finding, or the obstacle that leaves it without a fix."""

    span: Span | None
    text: str
    is_part: bool = False
    """The finding is about this place too, so a `noqa` comment here hides it."""


class Fix(NamedTuple):
    """Edits, perhaps in several files, applied whole or not at all.

    Two fixes may hold the very same edit (both hybridize one net); it is then made once.
    Different insertions at one offset do not conflict.
    """

    title: str
    edits: tuple[Edit, ...]
    assumptions: tuple[str, ...] = ()
    changes_draws: bool = False
    """The fixed program draws other, equally valid, random numbers for its data."""
    modest_edits: tuple[Edit, ...] = ()
    """Edits that gain less, to be used if another program that runs the code needs them."""

    @property
    def safety(self) -> str:
        return "unsafe" if self.assumptions else "safe"


class Finding(NamedTuple):
    code: str
    span: Span
    message: str
    """What is wrong and what it costs here."""
    help: str
    """What to do about it."""
    notes: tuple[Note, ...] = ()
    fix: Fix | None = None
    gain: float = 1.0
    """The speed-up measured on the rule's example, or 1. The engine fills it in, for ranking."""
    script: str | None = None
    """A file that runs this code as a program: the one to hand to `mxlint verify`."""
    severity: Severity = Severity.LARGE


class Quiet(NamedTuple):
    """One program's evidence against a finding that another program may make at the same place.

    With an `obstacle`, the finding stands and loses only its fix. With an `assumption`, the
    fix stands too, and becomes unsafe.
    """

    code: str
    span: Span
    obstacle: Note | None = None
    assumption: str | None = None


class Claims(NamedTuple):
    """All that the rules say about one program."""

    findings: tuple[Finding, ...] = ()
    assumed: tuple[Finding, ...] = ()
    """Findings in functions that this program never calls. A real caller's replace them."""
    quiet: tuple[Quiet, ...] = ()
    errors: tuple[str, ...] = ()
    """Bugs in mxlint, each naming the file and the rule."""
    failed_codes: tuple[str, ...] = ()
    """The rules whose claims are missing because of those bugs."""
    skipped: str | None = None
    """Why the program was not analysed at all, such as "is a test module"."""
    ran: tuple[Span, ...] = ()
    """The functions and top-level statements of other files that the program executes."""
