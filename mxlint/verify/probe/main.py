"""Runs the user's program under observation, and tells the driver how it ended."""

import builtins
import contextlib
import faulthandler
import importlib.util
import json
import linecache
import os
import platform
import runpy
import signal
import sys
import threading
import traceback
import types
from typing import Any

from . import compat
from .channel import Channel
from .devices import Devices, NoSuchDevice
from .events import Hooks, Observer
from .fileview import setup as fileview
from .instrument import Instrumenter, is_user_file
from .magics import install_magics
from .patching import Function, ImportWatcher, MissingHook, wrap
from .randomness import Randomness
from .recorder import Recorder
from .turns import Turns


class NeedsInput(EOFError):
    """The program asked for typed input."""


def main(spec_path: str) -> None:
    with open(spec_path, encoding="utf-8") as file:
        Probe(json.load(file)).run()


class Probe:
    def __init__(self, spec: Any) -> None:
        self._spec = spec
        self._pid = os.getpid()
        self._channel = Channel(spec["channel"])
        self._stacks = os.open(spec["stacks"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._devices = Devices(spec["device"], self._channel)
        self._randomness = Randomness()
        self._instrumenter = Instrumenter(spec)
        watcher = Turns if spec["clock"] else Recorder
        self._observer: Observer = watcher(spec, self._channel, self._instrumenter)

    def run(self) -> None:
        faulthandler.enable(self._stacks, all_threads=False)
        faulthandler.register(signal.SIGUSR2, self._stacks, all_threads=True)
        try:
            self._prepare()
            try:
                self._run_program()
            except SystemExit as exit_:
                if exit_.code not in (None, 0):
                    raise
            self._leave_if_forked(0)
            for thread in threading.enumerate():
                if thread is not threading.current_thread() and not thread.daemon:
                    thread.join()
            self._observer.finish()
        except BaseException as error:
            self._leave_if_forked(1)
            self._report(error)

    def _leave_if_forked(self, status: int) -> None:
        if os.getpid() != self._pid:
            os._exit(status)

    def _exit_at_once(self, original: Function, status: int) -> None:
        """`os._exit` ends a program as `sys.exit` does, but with no `finally` and no waiting."""
        if os.getpid() == self._pid:
            try:
                if status:
                    raise SystemExit(status)
                self._observer.finish()
            except BaseException as error:
                self._report(error, traceback.extract_stack())
        original(status)

    def _prepare(self) -> None:
        spec = self._spec
        fileview.install(
            spec["scratch"], spec["replacements"], spec["import_folder"], spec["overlay_objection"]
        )
        self._instrumenter.install(self._observer)
        self._randomness.seed_python()
        if not spec["has_input"]:
            builtins.input = _refuse_input
        wrap(os, "_exit", self._exit_at_once)
        # The program imports MXNet itself: it may set threads or the engine type first.
        imports = next(f for f in sys.meta_path if isinstance(f, ImportWatcher))
        imports.before["mxnet"] = compat.prepare
        imports.after("mxnet", self._attach)
        imports.after("numpy.random", self._randomness.seed_numpy)
        imports.after("matplotlib", _keep_windows_shut)
        imports.after("matplotlib.pyplot", _skip_show)

    def _attach(self, mx: Any) -> None:
        # MXNet has just put its own crash handler in the place of ours.
        faulthandler.disable()
        faulthandler.enable(self._stacks, all_threads=False)
        hooks = Hooks(mx, self._observer)
        self._devices.install(mx, hooks)
        self._randomness.seed_mxnet(mx)
        self._channel.send(
            "environment",
            python_version=platform.python_version(),
            mxnet_version=mx.__version__,
            numpy_version=sys.modules["numpy"].__version__,
        )
        self._observer.attach(mx, hooks, self._devices)

    def _run_program(self) -> None:
        path, module = self._spec["path"], self._spec["module"]
        sys.path.insert(0, self._spec["import_folder"])
        sys.argv = [path, *self._spec["arguments"]]
        if importlib.util.find_spec("mxnet") is None:
            self._channel.send_last("unusable", message="has no MXNet")
        if module:
            runpy.run_module(module, run_name="__main__", alter_sys=True)
            return
        with open(self._spec["source"] or path, "rb") as file:
            source = file.read()
        if self._spec["source"]:
            lines = source.decode().splitlines(True)
            linecache.cache[path] = (len(source), None, lines, path)
        program = sys.modules["__main__"] = types.ModuleType("__main__")
        program.__file__ = path
        if self._spec["is_notebook"]:
            install_magics(vars(program))
        exec(self._instrumenter.compile(source, path), vars(program))

    def _report(self, error: BaseException, frames: Any = None) -> None:
        if isinstance(error, (NoSuchDevice, MissingHook)):
            self._channel.send_last("unusable", message=str(error))
        with contextlib.suppress(Exception):
            sys.stderr.flush()
        frames = frames or traceback.extract_tb(error.__traceback__)
        places = [(f.filename, f.lineno) for f in frames if self._is_users(f.filename)]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno))
        self._channel.send_last("failed", message=_describe(error), places=places)

    def _is_users(self, path: str) -> bool:
        return path == self._spec["path"] or is_user_file(path)


def _describe(error: BaseException) -> str:
    if isinstance(error, NeedsInput):
        return "it waits for typed input; pipe the answers into mxlint"
    if isinstance(error, SystemExit):
        said = "with status" if isinstance(error.code, int) else "saying:"
        return f"it exited {said} {error.code}"
    # MXNet wraps its message in a native stack trace.
    text = str(error).split("Stack trace")[0]
    lines = [line for line in text.splitlines() if not line.startswith(("Traceback", "  File "))]
    name = type(error).__name__
    message = " ".join(" ".join(lines).split())[:600]
    return message if message.startswith(name) else f"{name}: {message}".rstrip(": ")


def _refuse_input(prompt: object = "") -> str:
    raise NeedsInput


def _keep_windows_shut(matplotlib: Any) -> None:
    matplotlib.use("Agg")
    matplotlib.use = lambda *args, **kwargs: None


def _skip_show(pyplot: Any) -> None:
    def show(*args: Any, **kwargs: Any) -> None:
        """Stands for the calls that would wait for a window."""

    pyplot.show = pyplot.pause = pyplot.waitforbuttonpress = show
