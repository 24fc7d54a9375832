"""Under the Python view, a child process shares the view, can only read files, or is refused."""

import functools
import os
import re
import shutil
import subprocess
import sys
from typing import Any, List, Optional

from ..patching import Function, wrap
from . import commands, landlock, seccomp
from .notices import Refused, notice
from .startup import startup_folder
from .view import View, real

_READ_ONLY_COMMAND = re.compile(
    r"(cat|clear|df|du|echo|fc-list|free|grep|head|hostname|ls|lscpu|nproc|pwd|sleep"
    r"|tail|true|uname|wc|which|whoami|ldconfig -p|nvidia-smi(?!.* (-f|--filename))"
    r"|git (rev-parse|describe|log|show)(?!.* --output))( |$)"
)
# These commands need to create files in /dev/shm. The driver guards the older files there.
_USES_SHARED_MEMORY = re.compile(r"\b(python[\d.]*|mpirun|mpiexec|horovodrun)(\s|$)")


class Children:
    def __init__(self, view: View, read_only: bool) -> None:
        self._view = view
        self._read_only = read_only

    def protect(self) -> None:
        vars(subprocess)["_USE_POSIX_SPAWN"] = False  # or a command would be judged twice
        wrap(subprocess.Popen, "_execute_child", self._popen)
        wrap(os, "system", self._system)
        for name in ("execv", "execve"):
            wrap(os, name, self._execute)
        for name in ("posix_spawn", "posix_spawnp"):
            wrap(os, name, self._spawn, optional=True)

    def _system(self, original: Function, command: Any) -> Any:
        status = subprocess.call(command, shell=True, close_fds=False)
        return status << 8 if status >= 0 else -status

    def _popen(self, original: Function, process: Any, args: Any, *rest: Any) -> Any:
        executable, preexec, close_fds, pass_fds, cwd, env, startup, flags, shell = rest[:9]
        is_one_word = isinstance(args, (str, bytes, os.PathLike))
        args = [os.fsdecode(word) for word in ([args] if is_one_word else args)]
        words = [os.fsdecode(executable), *args[1:]] if executable and not shell else args
        status = _carry_out(words, shell, os.fsdecode(cwd or ""))
        if status is not None:
            args, executable, shell = [f"exit {status}"], None, True
        elif self._needs_guard(_shell_words(words[0]) if shell else words, env):
            preexec = functools.partial(self._guard, words, preexec)
        if cwd is not None:
            cwd = self._view.to_enter(self._view.find(os.fsdecode(cwd)))
        settings = (executable, preexec, close_fds, pass_fds, cwd, env, startup, flags, shell)
        return original(process, args, *settings, *rest[9:])

    def _execute(self, original: Function, path: Any, argv: Any, *rest: Any) -> Any:
        words = [*map(os.fsdecode, (path, *argv[1:]))]
        if self._needs_guard(words, rest[0] if rest else None):
            self._guard(words)
        return original(path, argv, *rest)

    def _spawn(self, original: Function, path: Any, argv: Any, env: Any, **options: Any) -> Any:
        words = [*map(os.fsdecode, (path, *argv[1:]))]
        if not self._needs_guard(words, env):
            return original(path, argv, env, **options)
        from concurrent.futures import ThreadPoolExecutor

        # Restrictions apply to a thread and its children, so a throwaway thread starts the command.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._guard, words).result()
            return thread.submit(original, path, argv, env, **options).result()

    def _guard(self, words: List[str], preexec: Optional[Function] = None) -> None:
        """Restrict this thread, which is about to run a command."""
        seccomp.ignore_metadata_changes()
        if not _USES_SHARED_MEMORY.search(" ".join(words)):
            landlock.close_shared_memory([self._view.scratch])
        if preexec:
            preexec()

    def _needs_guard(self, words: List[str], env: Any) -> bool:
        """Whether a command could change real files. Raises Refused if that cannot be prevented."""
        command = " ".join([os.path.basename(words[0]), *words[1:]])
        if self._joins_view(words, env) or _READ_ONLY_COMMAND.match(command):
            return False
        if not (self._read_only and seccomp.is_supported()):
            raise Refused(
                f"the program runs `{command}`, which could change them. "
                "Run that command beforehand, or do its work in Python."
            )
        notice(
            f"`{command}` could only read your files, and did not see what the program wrote. "
            "Run that command beforehand, or do its work in Python."
        )
        return True

    def _joins_view(self, words: List[str], env: Any) -> bool:
        """Whether the command is this Python, started so that it loads the view's sitecustomize."""
        search_path = (os.environ if env is None else env).get("PYTHONPATH", "")
        program = shutil.which(words[0])
        return (
            program is not None
            and os.path.samestat(os.stat(program), real.stat(sys.executable))
            and startup_folder(self._view.scratch) in search_path
            and not any(re.match(r"-[a-zA-Z]*[EIS]", word) for word in words[1:])
        )


def _shell_words(text: str) -> List[str]:
    return commands.split_plain_command(text, "") or ["sh", "-c", text]


def _carry_out(words: List[str], shell: bool, folder: str) -> Optional[int]:
    """Carry out simple file commands on the view, and return the status. None for any others."""
    parts = re.split(r"(&&|;)", words[0].strip().rstrip(";")) if shell else [""]
    texts, separators = parts[::2], [";", *parts[1::2]]
    folder = os.path.abspath(folder) if folder else ""

    def split(text: str) -> List[str]:
        return (commands.split_plain_command(text, folder) or []) if shell else words

    if not all(commands.is_file_command(split(text)) for text in texts):
        return None
    succeeded = True
    for separator, text in zip(separators, texts):
        if succeeded or separator == ";":
            succeeded = commands.run_file_command(split(text), folder)
    return 0 if succeeded else 1
