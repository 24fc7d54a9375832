"""Mask IPython's own syntax in a cell: replace it by Python of the same length."""

from __future__ import annotations

import re
from typing import NamedTuple

from mxlint.source.text import LITERAL, blank

_PYTHON_CELL_MAGICS = frozenset(
    ("capture", "debug", "ipytest", "prun", "pypy", "python", "python3", "time", "timeit")
)
# Any other magic may run Python in the notebook's namespace, or change that namespace.
_HARMLESS_MAGICS = frozenset(
    [
        "alias",
        "autoreload",
        "autosave",
        "bash",
        "cat",
        "cd",
        "clear",
        "cmd",
        "colors",
        "conda",
        "config",
        "cp",
        "dirs",
        "env",
        "file",
        "hist",
        "history",
        "html",
        "HTML",
        "javascript",
        "js",
        "latex",
        "less",
        "ll",
        "load_ext",
        "ls",
        "lsmagic",
        "mamba",
        "markdown",
        "matplotlib",
        "mkdir",
        "more",
        "mv",
        "notebook",
        "pdb",
        "pdef",
        "pdoc",
        "perl",
        "pfile",
        "pinfo",
        "pinfo2",
        "pip",
        "popd",
        "pprint",
        "precision",
        "psource",
        "pushd",
        "pwd",
        "pycat",
        "reload_ext",
        "rm",
        "rmdir",
        "ruby",
        "script",
        "set_env",
        "sh",
        "shell",
        "svg",
        "sx",
        "system",
        "tb",
        "tensorboard",
        "tensorflow_version",
        "uv",
        "watermark",
        "who",
        "who_ls",
        "whos",
        "writefile",
        "xmode",
    ]
)
_CELL_MAGIC = re.compile(r"(?:\s|#.*\n)*(?P<line>%%(?P<name>\w*)(?P<rest>.*))")
_TIMER_OPTIONS = re.compile(r"(?:[ \t]+-(?:[nrp][ \t]*\d+|[oqtc]\b))*[ \t]*(?:#.*)?")
# IPython evaluates what a command line holds between braces.
_EXPANDED_CALL = re.compile(r"\{[^{}\n]*\w\([^{}\n]*\}")
_SCRIPT = re.compile(r"[^\s\"']+\.(?:py|ipynb)\b")
_AUTOMAGIC = re.compile(
    r"(?:\s|#.*\n)*(alias|autoreload|cat|cd|conda|config|cp|env|history|load|load_ext|ls|mamba"
    r"|matplotlib|mkdir|mv|pip|pwd|pylab|reload_ext|reset|rm|rmdir|run|store|time|timeit|who|whos)"
    r"[ \t]+[^\s=(\[]"
)
_MAGIC = re.compile(r"[%!?](?:.*\\\n)*.*|[\w.*\[\]]+\?\??[ \t]*$", re.MULTILINE)
_INDENT = re.compile(r"[ \t]*")
_TIMER = re.compile(r"%(?:time|timeit|prun)(?:[ \t]+-(?:[nrp][ \t]*\d+|[oqtc]\b))*[ \t]+(?=[^\s#])")
_COMPOUND = re.compile(r"(?:for|while|with|if|try|def|class|async)\b|[%!-]")
_TOKEN = re.compile(rf"{LITERAL.pattern}|\\\n|[()\[\]{{}}\n]|=[ \t]*(?=[%!])", re.DOTALL)


class Masked(NamedTuple):
    code: str
    """Python of the same length as the cell."""
    hidden: list[str]
    """The masked magics that may run Python in the notebook's namespace."""


def starts_with_cell_magic(source: str) -> bool:
    return bool(_CELL_MAGIC.match(source))


def mask_automagic(source: str) -> Masked | None:
    """Mask a cell that starts with a magic without its `%`, such as `pip install`; else None."""
    magic = _AUTOMAGIC.match(source)
    if magic is None:
        return None
    # Whatever follows the first line is masked with it, and may be Python.
    text = "%" + source[magic.start(1) :].strip()
    is_harmless = all(map(_AUTOMAGIC.match, text[1:].split("\n"))) and _is_harmless(text)
    return Masked(blank(source), [] if is_harmless else [text])


def scripts_run_by(magic: str) -> list[str]:
    """The paths in a magic such as `%run -i model.py`, as written."""
    if not re.match(r"%(?:run|load)\s", magic):
        return []
    words = [word for word in magic.partition("\n")[0].split()[1:] if not word.startswith("-")]
    return _SCRIPT.findall(magic)[:1] or [f"{word}.py" for word in words[:1]]


def mask_magics(source: str) -> Masked:
    """Mask the magics in a cell with normalised line ends. A non-Python cell becomes blank."""
    parts = []
    hidden = []
    position = 0
    if cell_magic := _CELL_MAGIC.match(source):
        line = cell_magic["line"]
        if cell_magic["name"] not in _PYTHON_CELL_MAGICS:
            text = source[cell_magic.start("line") :]
            return Masked(blank(source), [] if _is_harmless(line) else [text])
        if cell_magic["name"] == "timeit" and not _TIMER_OPTIONS.fullmatch(cell_magic["rest"]):
            hidden.append(line)  # The rest of the line is setup code.
        parts += [source[: cell_magic.start("line")], blank(line)]
        position = cell_magic.end()
    is_value = False  # Whether `position` follows an `=`, as in `x = !ls`.
    while position < len(source):
        indent = _INDENT.match(source, position)
        start = indent.end() if indent else position
        parts.append(source[position:start])
        if magic := _MAGIC.match(source, start):
            timer = _TIMER.match(magic[0])
            if timer and not _COMPOUND.match(magic[0], timer.end()):
                # Mask only `%time` or the like, and keep the statement that it runs.
                parts.append(("" if is_value else "0;").ljust(timer.end()))
            else:
                # `x = !ls` still needs a value, and an indented block needs a statement.
                statement = "pass" if start > position else ""
                parts.append(_mask(magic[0], "..." if is_value else statement))
                if not _is_harmless(magic[0]):
                    hidden.append(magic[0])
            start += len(parts[-1])
        position, is_value = _next_place_for_magic(source, start)
        parts.append(source[start:position])
    return Masked("".join(parts), hidden)


def _is_harmless(magic: str) -> bool:
    name = re.match(r"%+(\w*)", magic)
    is_bare_timer = magic.strip() == "%time"
    is_known = name is None or name[1] in _HARMLESS_MAGICS or is_bare_timer
    return is_known and not _EXPANDED_CALL.search(magic)


def _mask(magic: str, stand_in: str) -> str:
    """`stand_in`, padded with blanks to the length of `magic`; "0" if it is too long to fit."""
    if len(stand_in) > len(magic.partition("\n")[0]):
        stand_in = "0"
    return stand_in + blank(magic)[len(stand_in) :]


def _next_place_for_magic(source: str, start: int) -> tuple[int, bool]:
    """The next offset at which a magic may start, and whether it is a value, as in `a = !ls`.

    Nothing inside brackets or a string is a magic, even a line that starts with `%`.
    """
    depth = 0
    for token in _TOKEN.finditer(source, start):
        if token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}"):
            depth -= 1
        elif token[0][0] in "\n=" and depth <= 0:
            return token.end(), token[0] != "\n"
    return len(source), False
