"""Runs the user's program under observation, and tells the driver how it ended."""

import atexit
import builtins
import contextlib
import faulthandler
import functools
import gc
import importlib.util
import io
import json
import linecache
import multiprocessing
import os
import platform
import runpy
import signal
import sys
import threading
import traceback
import types
from typing import Any, List

from . import compat
from .channel import Channel
from .children import follow_children
from .confinement import Confinement, confine
from .devices import Devices
from .events import Hooks, thread
from .fileview.notices import Unguarded
from .instrument import is_user_file
from .magics import install_magics
from .messages import Failed, Rehearse, Unusable, Versions, decode, encode
from .patching import Function, ImportWatcher, MissingHook, wrap
from .randomness import Randomness
from .recorder import Recorder
from .relaunch import Relauncher
from .stops import GaveUp, end_endless_retries, note_stop
from .turns import Turns

_TUNING = "MXNET_CUDNN_AUTOTUNE_DEFAULT"


class NeedsInput(EOFError):
    """The program asked for typed input."""


def main(spec_path: str) -> None:
    with open(spec_path, encoding="utf-8") as file:
        spec = json.load(file, object_hook=decode)
    if "identity" not in spec:
        Probe(spec, spec["channel"]).run()
        return
    # The program has started one of its scripts, in a child or in its own place.
    vars(multiprocessing.current_process())["_identity"] = tuple(spec["identity"])
    probe = Probe(dict(spec, task=json.loads(spec["task"], object_hook=decode)), spec["channel"])
    if spec["identity"]:
        probe.run_as_child()
    else:
        probe.run()


def join(spec: Any, channel: int) -> None:
    """Watch a child that `multiprocessing` has spawned. It is in the file view already."""
    Probe(dict(spec, task=json.loads(spec["task"], object_hook=decode)), channel).watch()


class Probe:
    def __init__(self, spec: Any, channel: int) -> None:
        self._spec = spec
        self._pid = os.getpid()
        self._channel = Channel(channel)
        self._stacks = os.open(spec["stacks"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        self._devices = Devices(spec["device"], self._channel, spec["outside_gpus"])
        task = spec["task"]
        self._randomness = Randomness(
            getattr(task, "jitter_seed", 0), getattr(task, "keeps_own_weights", False)
        )
        watcher = Recorder if isinstance(task, Rehearse) else Turns
        tuning = os.environ.get(_TUNING, "1")
        self._observer = watcher(task, spec["scratch"], self._channel)
        if spec["keeps_tuning"]:  # a rehearsal turns it off
            os.environ[_TUNING] = tuning
        self._exit_handlers: List[Function] = []

    def run(self) -> None:
        faulthandler.enable(self._stacks, all_threads=False)
        faulthandler.register(signal.SIGUSR2, self._stacks, all_threads=True)
        try:
            self._prepare()
            status = 0
            try:
                self._run_program()
            except SystemExit as exit_:
                status = _exit_status(exit_)
            self._leave_if_forked(status)
            self._shut_down()
            self._observer.finish(status)
        except BaseException as error:
            self._leave_if_forked(1)
            self._report(error)

    def run_as_child(self) -> None:
        """The process ends as it would without the probe, since its parent waits for that."""
        self.watch()
        self._observer.adopt_process()
        try:
            self._run_program()
        except Exception as error:
            if thread.work and self._observer.is_watching():
                self._report(error)
            raise
        finally:
            if self._observer.is_watching():
                self._shut_down()
                self._observer.leave_process()

    def _shut_down(self) -> None:
        """What Python does as it exits, as far as the program's results depend on it."""
        for each in threading.enumerate():
            # A pool of concurrent.futures waits to be told that Python is exiting.
            is_pooled = getattr(getattr(each, "_target", None), "__module__", "").startswith(
                "concurrent"
            )
            if each is not threading.current_thread() and not each.daemon and not is_pooled:
                each.join()
        for child in multiprocessing.active_children():
            if not child.daemon:
                child.join()
        for handler in reversed(self._exit_handlers):
            with contextlib.suppress(Exception):
                handler()
        _flush_files()

    def _register_at_exit(
        self, original: Function, handler: Function, *args: Any, **kwargs: Any
    ) -> Any:
        if is_user_file(sys._getframe(2).f_code.co_filename):
            self._exit_handlers.append(functools.partial(handler, *args, **kwargs))
        return original(handler, *args, **kwargs)

    def _leave_if_forked(self, status: int) -> None:
        if os.getpid() != self._pid:
            os._exit(status)

    def _exit_at_once(self, original: Function, status: int) -> None:
        """`os._exit` ends a program as `sys.exit` does, but with no `finally` and no waiting."""
        if os.getpid() == self._pid:
            try:
                self._observer.finish(_exit_status(SystemExit(status)))
            except BaseException as error:
                self._report(error, traceback.extract_stack())
        original(status)

    def _prepare(self) -> None:
        spec = self._spec
        if "identity" not in spec:
            wanted = Confinement(*spec["confinement"])
            confine(wanted, spec["scratch"], spec["replacements"], spec["import_folder"])
        end_endless_retries(spec["scratch"], self._report)
        if not spec["has_input"]:
            builtins.input = _refuse_input
        wrap(os, "_exit", self._exit_at_once)
        wrap(atexit, "register", self._register_at_exit)
        self.watch()

    def watch(self) -> None:
        self._observer.instrumenter.install(self._spec["replacements"])
        self._randomness.seed_python()
        for_children = dict(self._spec, task=json.dumps(encode(self._spec["task"])))
        follow_children(self._observer, for_children, self._channel.descriptor, self._report)
        Relauncher(self._observer, for_children, self._channel.descriptor).install()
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
        versions = platform.python_version(), mx.__version__, sys.modules["numpy"].__version__
        features = mx.runtime.Features() if hasattr(mx, "runtime") else {}
        self._channel.send(Versions(*versions, "MKLDNN" in features and features["MKLDNN"].enabled))
        self._observer.attach(mx, hooks)

    def _run_program(self) -> None:
        path, module = self._spec["path"], self._spec["module"]
        sys.path.insert(0, self._spec["import_folder"])
        sys.argv = [path, *self._spec["arguments"]]
        if importlib.util.find_spec("mxnet") is None:
            self._channel.send_last(Unusable("has no MXNet"))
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
        exec(self._observer.instrumenter.compile(source, path), vars(program))

    def _report(self, error: BaseException, frames: Any = None) -> None:
        if isinstance(error, (MissingHook, Unguarded)):
            self._channel.send_last(Unusable(str(error)))
        with contextlib.suppress(Exception):
            sys.stderr.flush()
        frames = frames or traceback.extract_tb(error.__traceback__)
        places = [(f.filename, f.lineno) for f in frames if self._is_users(f.filename)]
        if isinstance(error, SyntaxError) and error.filename:
            places.append((error.filename, error.lineno))
        failure = Failed(_describe(error), *(places or [(None, None)])[-1])
        if note_stop(self._spec["scratch"], error, self._channel.last_progress, failure):
            with contextlib.suppress(Exception):
                _flush_files()
                self._observer.finish(0)
        self._channel.send_last(failure)

    def _is_users(self, path: str) -> bool:
        return path == self._spec["path"] or is_user_file(path)


def _flush_files() -> None:
    for stream in gc.get_objects():
        if issubclass(type(stream), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(Exception):
                stream.flush()


def _exit_status(exit_: SystemExit) -> int:
    """After the program has done its work, any status is a result. Before that, it is a failure."""
    if exit_.code and not (isinstance(exit_.code, int) and thread.work):
        raise exit_
    return int(exit_.code or 0)


def _describe(error: BaseException) -> str:
    if isinstance(error, NeedsInput):
        return "it waits for typed input; pipe the answers into mxlint"
    if isinstance(error, GaveUp):
        return str(error)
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
