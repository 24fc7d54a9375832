"""A program as it was at a Git revision, shown through the file view. Nothing is checked out."""

from __future__ import annotations

import dataclasses
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator

from mxlint.verify.launch.programs import UserProgram, shown
from mxlint.verify.results import VerifyError

_ABSENT, _LINK, _SUBMODULE = "000000", "120000", "160000"
# Git sets these for a hook, where they would lead every command to the hook's own folder.
_PLACE_VARIABLES = frozenset(
    f"GIT_{name}" for name in ("DIR", "WORK_TREE", "COMMON_DIR", "INDEX_FILE", "PREFIX")
)
# With these on, Git trusts what it remembers of a file, or writes beside the real index.
_LOOK_AT_EVERY_FILE = tuple(
    word
    for name in ("core.fsmonitor", "core.ignoreStat", "core.splitIndex")
    for word in ("-c", f"{name}=false")
)


def at_revision(program: UserProgram, revision: str) -> UserProgram:
    """Tracked files are as a checkout would leave them; untracked and ignored ones stay."""
    folder = os.path.dirname(program.path)
    root = os.path.realpath(_git_line(folder, "rev-parse", "--show-toplevel"))
    try:
        commit = _git_line(
            root, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        )
    except VerifyError:
        raise VerifyError(
            f"{revision!r} names no commit in {root}; a shallow clone must fetch it first"
        ) from None
    files = dict(_differences(root, commit))
    if program.path in files and files[program.path] is None:
        raise VerifyError(f"{shown(program.path)} does not exist at {revision}")
    replacements = {path: data for path, data in files.items() if data is not None}
    # An untracked package would be imported in place of the module that it has replaced.
    packages = (os.path.join(path[:-3], "__init__.py") for path in files if path.endswith(".py"))
    absent = {*files, *(path for path in packages if not _is_in(root, commit, path))}
    return dataclasses.replace(
        program,
        name=f"{program.name} at {revision}",
        replacements=replacements,
        hidden=frozenset(filter(os.path.lexists, absent - replacements.keys())),
    )


def _differences(root: str, commit: str) -> Iterator[tuple[str, bytes | None]]:
    """Each file that differs in the working tree, with its content at `commit` if it had one."""
    with tempfile.TemporaryDirectory() as folder:
        # `git diff` refreshes the index, so it gets a copy.
        index, copy = _git_line(root, "rev-parse", "--git-path", "index"), f"{folder}/index"
        if os.path.exists(index := os.path.join(root, index)):
            shutil.copy2(index, copy)
        _unmark_files(root, copy)
        options = ("--raw", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=untracked")
        fields = os.fsdecode(_git(root, "diff", *options, commit, "--", index=copy)).split("\0")
    for header, name in zip(fields[::2], fields[1::2], strict=False):
        old_mode, new_mode, old_id = header.lstrip(":").split()[:3]
        path = os.path.join(root, name)
        if old_mode == new_mode == _SUBMODULE:
            if os.path.exists(os.path.join(path, ".git")):  # or neither side has its files
                yield from _differences(path, old_id)
        elif old_mode == _ABSENT:
            if new_mode != _SUBMODULE:
                yield path, None
        elif old_mode in (_LINK, _SUBMODULE) or not _can_be_a_file(path):
            raise VerifyError(
                f"{shown(path)} is a changed link, a removed submodule or no longer a file, which "
                "--rev cannot show. Check the revision out with `git worktree add`, and compare "
                "the two scripts."
            )
        else:
            yield path, _git(root, "cat-file", "--filters", f"{commit}:{name}")


def _unmark_files(root: str, index: str) -> None:
    """`git diff` skips files that are marked `assume-unchanged` or `skip-worktree`."""
    rows = _git(root, "ls-files", "-v", "-z", index=index).split(b"\0")
    marked = (row[2:] for row in rows if row[:1] in (b"h", b"s", b"S"))
    # Those that a sparse checkout leaves out stay marked.
    present = [name for name in marked if os.path.lexists(os.path.join(root, os.fsdecode(name)))]
    for option in ("--no-assume-unchanged", "--no-skip-worktree") if present else ():
        _git(root, "update-index", option, "-z", "--stdin", index=index, stdin=b"\0".join(present))


def _can_be_a_file(path: str) -> bool:
    parent = os.path.dirname(path)
    while not os.path.lexists(parent):
        parent = os.path.dirname(parent)
    return os.path.realpath(path) == path and os.path.isdir(parent) and not os.path.isdir(path)


def _is_in(root: str, commit: str, path: str) -> bool:
    return os.path.exists(path) and bool(_git(root, "ls-tree", commit, "--", path))


def _git_line(folder: str, *arguments: str) -> str:
    return os.fsdecode(_git(folder, *arguments)).removesuffix("\n")


def _git(folder: str, *arguments: str, index: str | None = None, stdin: bytes = b"") -> bytes:
    variables = {name: text for name, text in os.environ.items() if name not in _PLACE_VARIABLES}
    variables["GIT_OPTIONAL_LOCKS"] = "0"
    if index:
        variables["GIT_INDEX_FILE"] = index
    try:
        result = subprocess.run(
            ["git", *_LOOK_AT_EVERY_FILE, *arguments],
            cwd=folder,
            env=variables,
            input=stdin,
            capture_output=True,
        )
    except OSError as error:
        raise VerifyError(f"--rev needs Git, which cannot be run: {error.strerror}") from None
    if result.returncode:
        raise VerifyError(f"--rev: git in {folder} says: {os.fsdecode(result.stderr).strip()}")
    return result.stdout
