"""Carries out `mkdir`, `touch`, `rm`, `cp` and `mv` in Python, so that they act on the view."""

import glob
import os
import re
import shlex
import shutil
import sys
from typing import Callable, Dict, List, Optional, Set, Tuple

_PLAIN_WORD = r"""(?:[^\s'"\\$`<>|&;(){}#]+|'[^'*?\[~;&]*'|"[^"\\$`*?\[~;&]*")+"""


def split_plain_command(text: str, folder: str) -> Optional[List[str]]:
    """The words that a shell would pass, or None if the text needs more than `~` and `*`."""
    if not re.fullmatch(r"[ \t]*", re.sub(_PLAIN_WORD, "", text)):
        return None
    words = []
    for word in map(os.path.expanduser, shlex.split(text)):
        is_pattern = re.search(r"[*?\[]", word)
        matches = glob.glob(os.path.join(glob.escape(folder), word)) if is_pattern else []
        words += sorted(matches) or [word]
    return words


def is_file_command(words: List[str]) -> bool:
    if not words or os.path.basename(words[0]) not in _COMMANDS:
        return False
    flags, paths = _parse(words)
    _, known_flags, fewest_paths = _COMMANDS[os.path.basename(words[0])]
    return flags <= set(known_flags) and len(paths) >= fewest_paths


def run_file_command(words: List[str], folder: str) -> bool:
    """Carry out a command for which `is_file_command` holds. True if it succeeded."""
    action, _, fewest_paths = _COMMANDS[os.path.basename(words[0])]
    flags, names = _parse(words)
    paths = [os.path.join(folder, name) for name in names]
    target = paths.pop() if fewest_paths == 2 else ""
    succeeded = True
    for path in paths:
        inside = os.path.join(target, os.path.basename(path.rstrip("/")))
        try:
            action(path, inside if os.path.isdir(target) else target, flags)
        except OSError as error:
            print(f"{words[0]}: {error}", file=sys.stderr)
            succeeded = False
    return succeeded


def _parse(words: List[str]) -> Tuple[Set[str], List[str]]:
    flags = "".join(word[1:] for word in words[1:] if word.startswith("-"))
    return set(flags.replace("R", "r")), [word for word in words[1:] if not word.startswith("-")]


def _mkdir(path: str, target: str, flags: Set[str]) -> None:
    if "p" in flags:
        os.makedirs(path, exist_ok=True)
    else:
        os.mkdir(path)


def _touch(path: str, target: str, flags: Set[str]) -> None:
    if not os.path.exists(path):
        open(path, "a").close()
    os.utime(path)


def _rm(path: str, target: str, flags: Set[str]) -> None:
    if "r" in flags and os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif "f" not in flags or os.path.lexists(path):
        os.unlink(path)


def _cp(path: str, target: str, flags: Set[str]) -> None:
    if flags & {"r", "a"} and os.path.isdir(path):
        os.makedirs(target, exist_ok=True)
        for name in os.listdir(path):
            _cp(os.path.join(path, name), os.path.join(target, name), flags)
    else:
        shutil.copy(path, target)


def _mv(path: str, target: str, flags: Set[str]) -> None:
    os.replace(path, target)


# Each command's action, the flags that it understands, and the fewest paths that it takes.
_COMMANDS: Dict[str, Tuple[Callable[[str, str, Set[str]], None], str, int]] = {
    "mkdir": (_mkdir, "p", 1),
    "touch": (_touch, "", 1),
    "rm": (_rm, "rf", 1),
    "cp": (_cp, "rfap", 2),
    "mv": (_mv, "f", 2),
}
