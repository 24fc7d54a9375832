"""Follows the program when it starts one of its own scripts with the same interpreter.

A script may execute itself again after setting variables, or be a launcher for the one that
trains. Such a command is rewritten to go through the probe's launcher.
"""

import inspect
import itertools
import json
import multiprocessing.process
import os
import re
import shutil
import subprocess
import sys
import tempfile
from typing import Any, Dict, List, Optional

from .events import Observer, thread
from .fileview.commands import split_plain_command
from .fileview.startup import variables_for_child
from .instrument import is_user_file
from .patching import Function, wrap

_LAUNCHER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "launch.py")
_PLAIN_OPTIONS = re.compile(r"-[bBOqsu]+|-[WX].+")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class Relauncher:
    def __init__(self, observer: Observer, spec: Any, channel: int) -> None:
        """`spec` is passed on to the scripts, so it must be serializable as JSON."""
        self._observer, self._spec, self._channel = observer, spec, channel

    def install(self) -> None:
        for name in ("execv", "execve"):
            wrap(os, name, self._execute)
        self._popen_signature = inspect.signature(subprocess.Popen.__init__)
        wrap(subprocess.Popen, "__init__", self._popen)
        wrap(os, "system", self._system)

    def _execute(self, original: Function, path: Any, argv: Any, *variables: Any) -> Any:
        has_path = not isinstance(path, int) and os.path.dirname(path)
        words = [os.fsdecode(word) for word in (path, *argv[1:])] if has_path else []
        script = self._script(words, ".", os.environ)
        if script is None:
            return original(path, argv, *variables)
        os.set_inheritable(self._channel, True)
        identity = vars(multiprocessing.current_process())["_identity"]
        inherited = variables[0] if variables else os.environ
        command = self._command(script, identity)
        return os.execve(path, command, variables_for_child(self._spec["scratch"], inherited))

    def _system(self, original: Function, command: Any) -> Any:
        words = split_plain_command(os.fsdecode(command), "") or []
        if self._script(list(itertools.dropwhile(_ASSIGNMENT.match, words)), ".", os.environ):
            status = subprocess.call(command, shell=True)
            return status << 8 if status >= 0 else -status
        return original(command)

    def _popen(self, original: Function, *args: Any, **kwargs: Any) -> None:
        call = self._popen_signature.bind(*args, **kwargs)
        given = call.arguments
        folder = os.fsdecode(given.get("cwd") or ".")
        variables = dict(os.environ if given.get("env") is None else given["env"])
        words = _words(given, folder, variables)
        script = self._script(words, folder, variables)
        if script:
            # Numbering it like a `multiprocessing` child gives it the same name in both programs.
            identity = vars(multiprocessing.Process())["_identity"]
            given.update(args=self._command(script, identity), shell=False, close_fds=True)
            given["env"] = variables_for_child(self._spec["scratch"], variables)
            given["pass_fds"] = (*given.get("pass_fds", ()), self._channel)
        original(*call.args, **call.kwargs)

    def _script(self, words: List[str], folder: str, variables: Any) -> Optional[Dict[str, Any]]:
        """What the launcher needs to know, if `words` run the user's code in this interpreter."""
        if not words or thread.in_loader or not self._observer.is_watching():
            return None
        python = shutil.which(words[0], path=os.pathsep.join(os.get_exec_path(variables)))
        if not (python and os.path.samefile(python, sys.executable)):
            return None
        options = list(itertools.takewhile(_PLAIN_OPTIONS.fullmatch, words[1:]))
        target, *arguments = words[1 + len(options) :] or [""]
        module = arguments.pop(0) if target == "-m" and arguments else None
        names = [target]
        if module:
            names = [module.replace(".", "/") + end for end in ("/__main__.py", ".py")]
        for path in (os.path.realpath(os.path.join(folder, name)) for name in names):
            if os.path.isfile(path) and path.endswith(".py") and is_user_file(path):
                imports = os.path.realpath(folder) if module else os.path.dirname(path)
                return {
                    "interpreter": [python, *options],
                    "path": path,
                    "module": module,
                    "arguments": arguments,
                    "import_folder": imports,
                }
        return None

    def _command(self, script: Dict[str, Any], identity: Any) -> List[str]:
        spec: Any = dict(self._spec, **script, source=None, is_notebook=False)
        spec.update(identity=identity, channel=self._channel)
        with tempfile.NamedTemporaryFile("w", dir=spec["scratch"], delete=False) as file:
            json.dump(spec, file)
        return [*script["interpreter"], _LAUNCHER, file.name]


def _words(given: Any, folder: str, variables: Dict[str, str]) -> List[str]:
    """The command of a `Popen`, if it is a plain one. Leading assignments go to `variables`."""
    args = given["args"]
    is_one_word = isinstance(args, (str, bytes, os.PathLike))
    if not is_one_word:
        args = given["args"] = args if isinstance(args, (list, tuple)) else list(args)
    words = [os.fsdecode(word) for word in ([args] if is_one_word else args)]
    if given.get("executable") or not words:
        return []
    if given.get("shell"):
        words = split_plain_command(words[0], folder) or []
        while words and _ASSIGNMENT.match(words[0]):
            name, _, variables[name] = words.pop(0).partition("=")
    return words
