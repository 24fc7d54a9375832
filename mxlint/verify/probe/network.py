"""The probe's part in closing the network. It is the driver that refuses connections.

This module tells the driver the host name and the user's line behind each connection. It exempts
a loader's own sockets from the driver's check, and skips the sleeps between hopeless retries.
"""

import contextlib
import ctypes
import faulthandler
import json
import multiprocessing
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from typing import Any, Callable, Iterator, List, Optional, Tuple

from .events import thread
from .fileview import seccomp
from .fileview.linux import call
from .fileview.notices import CLOSED, LAST_REFUSAL, LOOKUPS, TRACES, append_line
from .instrument import user_lines
from .patching import Function, wrap

LINE_VARIABLE = "MXLINT_STARTED_AT"
"""In a command's environment: the user's line that started it, as `LINE:PATH`."""
REFUSAL = struct.Struct("dq")
"""The content of `LAST_REFUSAL`: the time, and the thread's id (0 for any thread, -1 for none)."""
TRACE_SIGNAL = 23
"""Linux's SIGURG. It makes a thread write its stack to `TRACES`; other programs ignore it."""

_PR_SET_PTRACER = 0x59616D61
_SHORTEST_BACK_OFF = 0.02
_MOST_SKIPPED_WAITS = 60
_ENVIRONMENT_POSITION = 5  # among the arguments of Popen._execute_child that follow the command


class _Retries(threading.local):
    """One thread's retries since it last did any work."""

    work = skipped = 0
    refusal_time = 0.0
    site: object = None


class Waits:
    """Skips each `time.sleep` that only waits to retry a connection that was refused."""

    give_up: Optional[Callable[[], None]] = None
    """Ends the program. Set in the processes that the probe watches."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._retries = _Retries()

    def sleep(self, original: Function, seconds: float) -> None:
        if seconds < _SHORTEST_BACK_OFF or not self._is_back_off(sys._getframe(2)):
            original(seconds)
            return
        self._retries.skipped += 1
        if self._retries.skipped > _MOST_SKIPPED_WAITS:
            # A thread that has done no work may be a mere helper, while another thread trains.
            is_the_program = thread.work or threading.active_count() == 1
            if Waits.give_up and is_the_program and not multiprocessing.active_children():
                Waits.give_up()
            original(seconds)

    def _is_back_off(self, caller: Any) -> bool:
        """Whether this sleep follows a refusal, and is in an error handler or a retry loop."""
        retries = self._retries
        refusal_time, refused = last_refusal(self._scratch)
        if refusal_time <= retries.refusal_time:
            return False
        retries.refusal_time = refusal_time
        if refused not in (0, call("syscall", seccomp.CALLS["gettid"])):
            return False
        if retries.work != thread.work:
            retries.work, retries.skipped, retries.site = thread.work, 0, None
        earlier_site, retries.site = retries.site, (caller.f_code, caller.f_lasti)
        return earlier_site == retries.site or is_connection_error(sys.exc_info()[1])


def last_refusal(scratch: str) -> Tuple[Any, ...]:
    """The time and the thread of the latest refused connection. The time is 0 if there was none."""
    try:
        descriptor = call("open", os.path.join(scratch, LAST_REFUSAL), os.O_RDONLY)
    except OSError:
        return 0.0, 0
    content = os.read(descriptor, REFUSAL.size)
    os.close(descriptor)
    return REFUSAL.unpack(content.ljust(REFUSAL.size, b"\0"))


def is_connection_error(error: Optional[BaseException]) -> bool:
    """Whether the error is a refused connection or a failed look-up, or was caused by one."""
    waiting: List[Any] = [error]
    seen = set()
    while waiting:
        error = waiting.pop()
        if isinstance(error, (ConnectionRefusedError, socket.gaierror)):
            return True
        if isinstance(error, BaseException) and id(error) not in seen:
            seen.add(id(error))
            waiting += [error.__cause__, error.__context__, *error.args]
    return False


def watch(scratch: str) -> None:
    """Install this module's wrappers in the current process, unless the network is open."""
    try:
        with open(os.path.join(scratch, CLOSED)) as file:
            driver = int(file.read())
    except FileNotFoundError:
        return
    traces = os.open(os.path.join(scratch, TRACES), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.register(TRACE_SIGNAL, traces, all_threads=False)
    _stay_readable(driver)
    _Names().watch()
    _let_workers_pass(scratch)
    wrap(time, "sleep", Waits(scratch).sleep)
    wrap(os, "system", _system)
    wrap(subprocess.Popen, "_execute_child", _popen)


def _stay_readable(driver: int) -> None:
    """Let the driver read addresses from our memory. Yama would forbid that if our parent ended."""

    def allow() -> None:
        with contextlib.suppress(OSError):  # there is no Yama
            call("prctl", _PR_SET_PTRACER, driver, 0, 0, 0)

    def fork(original: Function) -> Any:
        child = original()
        if not child:
            allow()
        return child

    allow()
    wrap(os, "fork", fork)


class _Names:
    """Notes each look-up, so that a refusal can name the host and a host can be allowed by name."""

    def __init__(self) -> None:
        self._last = ""

    def watch(self) -> None:
        for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
            wrap(socket, name, self._look_up)
        for name in ("gethostbyaddr", "getnameinfo"):
            wrap(socket, name, self._look_up_in_reverse)
        for name in ("connect", "connect_ex", "sendto"):
            wrap(socket.socket, name, self._reach)

    def _look_up(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(("host", "port"), args), **kwargs)
        if not _is_name(given.get("host")):
            return original(*args, **kwargs)
        name, port = os.fsdecode(given["host"]), given.get("port")
        try:
            found = original(*args, **kwargs)
        except socket.gaierror:
            self._note(name, port, [])
            raise
        if isinstance(found, list):
            self._note(name, port, [socket_address[0] for *_, socket_address in found])
        else:
            self._note(name, port, [found] if isinstance(found, str) else found[2])
        return found

    def _look_up_in_reverse(self, original: Function, *args: Any) -> Any:
        """Note a reverse look-up, with no name. Servers make one at start-up and need no answer."""
        self._note("", None, [])
        return original(*args)

    def _reach(self, original: Function, client: Any, *args: Any) -> Any:
        """Resolve a host name here, where it is noted. `connect` would do so in native code."""
        address = args[-1] if args else None
        is_named = isinstance(address, tuple) and len(address) > 1 and _is_name(address[0])
        if address and is_named and client.family in (socket.AF_INET, socket.AF_INET6):
            found = socket.getaddrinfo(address[0], address[1], client.family, socket.SOCK_STREAM)
            args = (*args[:-1], (found[0][4][0], *address[1:]))
        return original(client, *args)

    def _note(self, name: str, port: Any, addresses: List[str]) -> None:
        port = int(port) if str(port).isdigit() else None
        line = json.dumps([name, port, sorted(set(addresses)), next(user_lines(), None)])
        if line != self._last:
            self._last = line
            append_line(LOOKUPS, line)


def _is_name(host: Any) -> bool:
    """Whether `host` is a name to look up, as opposed to a numeric address."""
    text = os.fsdecode(host) if isinstance(host, (str, bytes)) else ""
    return bool(text.strip("0123456789.")) and ":" not in text and text != "<broadcast>"


def _let_workers_pass(scratch: str) -> None:
    """Mark the calls with which a loader's workers send batches, so the driver is not asked."""
    settings = vars(multiprocessing.current_process())["_config"]
    own_folders = scratch + "/", settings.get("tempdir", scratch) + "/"
    syscall = ctypes.CDLL(None).syscall
    number = ctypes.c_long(seccomp.CALLS["connect"])

    def connect(original: Function, client: Any, address: Any) -> Any:
        """Connect to one of the program's own Unix sockets by a raw, marked system call.

        The seccomp filter sees all 64 bits of the descriptor argument, but `connect` uses only the
        lower 32, so the upper 32 can carry the mark. A socket with a timeout is left to Python:
        its descriptor is non-blocking, and the raw call would not apply the timeout.
        """
        is_own = isinstance(address, str) and address.startswith(own_folders)
        if is_own and client.gettimeout() is None:
            packed = struct.pack("H", socket.AF_UNIX) + os.fsencode(address)
            marked = ctypes.c_long(seccomp.OWN_SOCKET_MARK << 32 | client.fileno())
            if syscall(number, marked, packed, ctypes.c_long(len(packed))) == 0:
                return None
        return original(client, address)

    def sendmsg(original: Function, sender: Any, *args: Any) -> Any:
        if len(args) == 2 and sender.family == socket.AF_UNIX:  # no flags and no address
            return original(sender, *args, seccomp.NO_ADDRESS_MARK)
        return original(sender, *args)

    wrap(socket.socket, "connect", connect)
    wrap(socket.socket, "sendmsg", sendmsg)


@contextlib.contextmanager
def _line_for_commands() -> Iterator[str]:
    """Put the user's current line into the environment of the commands started in the block."""
    line = next(user_lines(), None) or os.environ.get(LINE_VARIABLE, "")
    os.putenv(LINE_VARIABLE, line)
    try:
        yield line
    finally:
        os.unsetenv(LINE_VARIABLE)


def _system(original: Function, command: Any) -> Any:
    with _line_for_commands():
        return original(command)


def _popen(original: Function, process: Any, command: Any, *rest: Any) -> Any:
    settings = list(rest)
    with _line_for_commands() as line:
        if settings[_ENVIRONMENT_POSITION] is not None:
            settings[_ENVIRONMENT_POSITION] = {**rest[_ENVIRONMENT_POSITION], LINE_VARIABLE: line}
        return original(process, command, *settings)
