"""The few IPython magics that a notebook's code depends on, without IPython."""

import builtins
import os
import re
import runpy
import shlex
import sys
from typing import Any, Dict, List

RUN_MAGIC = "__mxlint_magic__"
MAGICS = ("cd", "pushd", "popd", "env", "set_env", "mkdir", "run")

_VARIABLE = re.compile(r"\$?\{([^{}]+)\}|\$(\w+)")


def install_magics(namespace: Dict[str, Any]) -> None:
    sys.path.insert(0, "")  # as in Jupyter, imports follow `%cd`
    vars(builtins).setdefault("display", _display)
    vars(builtins)[RUN_MAGIC] = _Magics(namespace).call


def _display(*values: Any, **options: Any) -> None:
    for value in values:
        print(repr(value))


class _Magics:
    def __init__(self, namespace: Dict[str, Any]) -> None:
        self._namespace = namespace
        self._pushed: List[str] = []
        self._previous = os.getcwd()

    def call(self, name: str, line: str, local_names: Dict[str, Any]) -> None:
        def expand(variable: Any) -> str:
            try:
                return str(eval(variable[1] or variable[2], self._namespace, local_names))
            except Exception:  # like IPython, keep the text of a variable that cannot be evaluated
                return str(variable[0])

        getattr(self, name)(_VARIABLE.sub(expand, line))

    def cd(self, line: str) -> None:
        target = " ".join(word for word in shlex.split(line, comments=True) if word != "-q")
        target = self._previous if target == "-" else os.path.expanduser(target or "~")
        here = os.getcwd()
        try:
            os.chdir(target)
        except OSError as error:  # IPython prints this and goes on
            print(f"%cd: {error}", file=sys.stderr)
        else:
            self._previous = here

    def pushd(self, line: str) -> None:
        self._pushed.append(os.getcwd())
        self.cd(line)

    def popd(self, line: str) -> None:
        os.chdir(self._pushed.pop())

    def env(self, line: str) -> None:
        name, separator, value = line.partition("=" if "=" in line else " ")
        if separator:
            os.environ[name.strip()] = value.strip()

    set_env = env

    def mkdir(self, line: str) -> None:
        for folder in shlex.split(re.split(r"[;&|]|\d?>", line)[0], comments=True):
            if not folder.startswith("-"):
                os.makedirs(os.path.expanduser(folder), exist_ok=True)

    def run(self, line: str) -> None:
        words = shlex.split(line)
        shares_names = "-i" in words[:1]
        path, *arguments = words[1:] if shares_names else words
        if not os.path.exists(path):
            path += ".py"
        if path.startswith("-") or path.endswith(".ipynb"):
            raise RuntimeError(f"mxlint can %run only a Python script, not `{line}`")
        outer, sys.argv = sys.argv, [path, *arguments]
        sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
        try:
            names = runpy.run_path(path, self._namespace if shares_names else None, "__main__")
        finally:
            sys.argv = outer
        self._namespace.update((k, v) for k, v in names.items() if not k.startswith("__"))
