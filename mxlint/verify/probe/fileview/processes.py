"""Child processes: each shares the view, runs with the files read-only, or is refused."""

import multiprocessing.util
import os
import re
import shutil
import subprocess
import sys
from typing import Any, List, Optional

from ..patching import Function, wrap
from . import commands
from .view import Refused, View, real

_READ_ONLY_COMMAND = re.compile(
    r"(cat|clear|df|du|echo|fc-list|free|grep|head|hostname|ls|lscpu|nproc|pwd|sleep"
    r"|tail|true|uname|wc|which|whoami|ldconfig -p|nvidia-smi(?!.* (-f|--filename))"
    r"|git (rev-parse|describe|log|show)(?!.* --output))( |$)"
)
# Landlock does not guard permissions, owners or times.
_UNGUARDED_COMMAND = re.compile(r"(^|[\s;&|(/])(chmod|chown|chgrp|chattr|setfacl|touch)\s")

_SITECUSTOMIZE = """\
import os, sys
if sys.version_info >= (3, 6):
    try:
        import importlib, types
        package = sys.modules["_mxlint_overlay"] = types.ModuleType("_mxlint_overlay")
        package.__path__ = [{package!a}]
        importlib.import_module("_mxlint_overlay.fileview.setup").join({scratch!a}, {read_only})
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop("sitecustomize")
    try:
        import sitecustomize
    except ImportError:
        sys.modules["sitecustomize"] = this
"""


def share_view_with_children(scratch: str, read_only: bool) -> None:
    """Make every Python that the program starts, such as a spawned worker, join the view."""
    folder = _startup_folder(scratch)
    os.makedirs(folder, exist_ok=True)
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    with open(os.path.join(folder, "sitecustomize.py"), "w") as file:
        file.write(_SITECUSTOMIZE.format(package=package, scratch=scratch, read_only=read_only))
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = folder + os.pathsep + inherited if inherited else folder
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"


def _startup_folder(scratch: str) -> str:
    return os.path.join(scratch, "startup")


class Children:
    def __init__(self, view: View, read_only: bool) -> None:
        self._view = view
        self._read_only = read_only

    def protect(self) -> None:
        vars(subprocess)["_USE_POSIX_SPAWN"] = False  # or a command would be judged twice
        wrap(subprocess.Popen, "_execute_child", self._popen)
        wrap(os, "system", self._system)
        for name in ("execv", "execve", "posix_spawn", "posix_spawnp"):
            wrap(os, name, self._execute)

        wrap(multiprocessing.util, "spawnv_passfds", self._execute_worker)

    def _system(self, original: Function, command: Any) -> Any:
        status = self._carry_out([os.fsdecode(command)], shell=True)
        return original(command) if status is None else status << 8

    def _popen(self, original: Function, process: Any, args: Any, *rest: Any) -> Any:
        executable, preexec, close_fds, pass_fds, cwd, env, startup, flags, shell = rest[:9]
        is_one_word = isinstance(args, (str, bytes, os.PathLike))
        args = [os.fsdecode(word) for word in ([args] if is_one_word else args)]
        words = [os.fsdecode(executable), *args[1:]] if executable and not shell else args
        status = self._carry_out(words, shell, os.fsdecode(cwd or ""), env)
        if status is not None:
            args, executable, shell = [f"exit {status}"], None, True
        if cwd is not None:
            cwd = self._view.to_enter(self._view.find(os.fsdecode(cwd)))
        settings = (executable, preexec, close_fds, pass_fds, cwd, env, startup, flags, shell)
        return original(process, args, *settings, *rest[9:])

    def _execute(self, original: Function, path: Any, argv: Any, *rest: Any, **options: Any) -> Any:
        self._permit([os.fsdecode(word) for word in (path, *argv[1:])], rest[0] if rest else None)
        return original(path, argv, *rest, **options)

    def _execute_worker(self, original: Function, path: Any, argv: Any, descriptors: Any) -> Any:
        # The program may have set PYTHONPATH, and this interpreter may have been told to ignore it.
        folder, inherited = _startup_folder(self._view.scratch), os.environ.get("PYTHONPATH", "")
        if folder not in inherited:
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, inherited)))
        return original(path, [word for word in argv if word not in ("-E", "-I")], descriptors)

    def _carry_out(
        self, words: List[str], shell: bool, folder: str = "", env: Any = None
    ) -> Optional[int]:
        """The exit status of a command done here on the view; None if it may run for real."""
        parts = re.split(r"(&&|;)", words[0].strip().rstrip(";")) if shell else [""]
        texts, separators = parts[::2], [";", *parts[1::2]]

        def split(text: str) -> List[str]:
            return (commands.split_plain_command(text, folder) or []) if shell else words

        folder = os.path.abspath(folder) if folder else ""
        if not all(commands.is_file_command(split(text)) for text in texts):
            self._permit((len(texts) == 1 and split(texts[0])) or ["sh", "-c", words[0]], env)
            return None
        succeeded = True
        for separator, text in zip(separators, texts):
            if succeeded or separator == ";":
                succeeded = commands.run_file_command(split(text), folder)
        return 0 if succeeded else 1

    def _permit(self, words: List[str], env: Any) -> None:
        command = " ".join([os.path.basename(words[0]), *words[1:]])
        if self._joins_view(words, env):
            return
        if _READ_ONLY_COMMAND.match(command):
            return
        if not self._read_only or _UNGUARDED_COMMAND.search(command):
            raise Refused(
                f"the program runs `{command}`, which could change them. "
                "Run that command beforehand, or do its work in Python."
            )
        # Not through sys.stderr, where the program might capture it as the command's output.
        os.write(2, os.fsencode(f"mxlint: `{command}` runs with your files read-only\n"))

    def _joins_view(self, words: List[str], env: Any) -> bool:
        search_path = (os.environ if env is None else env).get("PYTHONPATH", "")
        program = shutil.which(words[0])
        return (
            program is not None
            and os.path.samestat(os.stat(program), real.stat(sys.executable))
            and _startup_folder(self._view.scratch) in search_path
            and not any(re.match(r"-[a-zA-Z]*[EIS]", word) for word in words[1:])
        )
