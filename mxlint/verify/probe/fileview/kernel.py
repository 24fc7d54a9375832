"""The kernel overlay: overlayfs mounts in a mount namespace of the program's own.

Every mount becomes read-only, and then each folder is covered with an overlay whose upper layer
lies in the scratch folder. A user namespace may not overlay a folder that has a mount below it, so
such a folder (`/` always is one) stays read-only and its subfolders are covered one by one.
"""

import contextlib
import os
import re
import shutil
import signal
import stat
import struct
import sys
from typing import Dict, Iterator, List, Mapping, Optional, Sequence

from . import landlock
from .changes import backdate
from .landlock import SHARED_MEMORY
from .linux import call
from .view import MIRROR

_NEW_MOUNTS, _NEW_IPC, _NEW_USER = 0x20000, 0x8000000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE, _SLAVE = 0x1000, 0x4000, 0x40000, 0x80000
_FSCONFIG, _FSPICK, _CLOSE_ON_EXEC, _RECONFIGURE = 431, 433, 1, 7
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1
_CAPABILITY_VERSION = 0x20080522
_NEVER_COVERED = ("/proc", "/sys", "/dev")
_TRIAL_SECONDS = 10

Replacements = Mapping[str, Optional[str]]
"""For each real path, the file that holds its new content, or None to hide it."""


class Unavailable(Exception):
    """Why this machine, or this folder, cannot have the overlay. Nothing has been changed."""


def enter(scratch: str, replacements: Replacements, folders: Sequence[str]) -> List[int]:
    """Move this process into the overlay, and return a handle on each mount, for `refresh`.

    `folders` must end up writable. The process must have no other thread.
    """
    if not sys.platform.startswith("linux"):
        raise Unavailable("it needs Linux")
    folders = [os.path.realpath(folder) for folder in folders if os.path.isdir(folder)]
    _try_in_child(os.path.join(scratch, "trial"), replacements, folders)
    try:
        _unshare()
    except OSError as error:  # a sitecustomize module has started a thread
        raise Unavailable(error.strerror) from None
    covered = _mount_all(scratch, replacements, folders)
    overlays = [call("syscall", _FSPICK, _AT_FDCWD, folder, _CLOSE_ON_EXEC) for folder in covered]
    if landlock.allows_moves():
        landlock.restrict_writes([scratch, *covered])  # guards what is automounted later, too
    if os.geteuid():  # a user namespace gives capabilities that would override file permissions
        call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    return overlays


def refresh(overlay: int) -> None:
    """Make the overlay show new real files. It caches the names that it has found absent."""
    call("syscall", _FSCONFIG, overlay, _RECONFIGURE, None, None, 0)


def _try_in_child(scratch: str, replacements: Replacements, folders: Sequence[str]) -> None:
    """Try all the mounts in a child first: a process cannot leave a namespace if a step fails."""
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            signal.alarm(_TRIAL_SECONDS)  # a dead network mount never answers
            os.mkdir(scratch)
            _unshare()
            _mount_all(scratch, replacements, folders)
            _check_remaking_a_folder(scratch)
            os._exit(0)
        except Unavailable as why:
            os.write(writing, os.fsencode(str(why)))
        except OSError as error:
            os.write(writing, os.fsencode(f"this system does not allow it ({error.strerror})"))
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading, "rb") as pipe:
        reason = os.fsdecode(pipe.read())
    if os.waitpid(child, 0)[1]:
        raise Unavailable(reason or "mounting it did not finish")


def _check_remaking_a_folder(scratch: str) -> None:
    """Delete and remake a folder in an overlay, which fails without extended attributes."""
    lower = os.path.join(scratch, "check")
    os.makedirs(os.path.join(lower, "folder"))
    _overlay(lower, lower + "-upper", lower + "-work")
    os.rmdir(os.path.join(lower, "folder"))
    try:
        os.mkdir(os.path.join(lower, "folder"))
    except OSError:
        raise Unavailable("the file system of TMPDIR has no extended attributes") from None


def _unshare() -> None:
    user, group = os.geteuid(), os.getegid()
    if user == 0:
        with contextlib.suppress(OSError):  # without a user namespace, root keeps its rights
            call("unshare", _NEW_MOUNTS | _NEW_IPC)
            return
    call("unshare", _NEW_USER | _NEW_MOUNTS | _NEW_IPC)
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in maps.items():
        with open("/proc/self/" + name, "w") as file:
            file.write(text)


def _mount_all(scratch: str, replacements: Replacements, folders: Sequence[str]) -> List[str]:
    """Make every mount read-only, and cover what can be with overlays. Returns those folders."""
    here = os.getcwd()
    # Our mounts never show outside. New outside mounts show here, as an automounter needs, but only
    # if Landlock can make them read-only.
    propagation = _SLAVE if landlock.allows_moves() else _PRIVATE
    call("mount", None, "/", None, _RECURSIVE | propagation, None)
    planned = list(_coverable("/", _mounts()))
    sockets = _open_sockets()
    _fill_upper_layer(scratch + "/" + MIRROR, replacements, folders)
    call("mount", scratch, scratch, None, _BIND, None)
    _set_read_only("/", True, _AT_RECURSIVE)
    for folder in (scratch, "/proc"):
        _set_read_only(folder, False)
    covered = []
    has_shared_memory = os.path.isdir(SHARED_MEMORY) and not os.path.islink(SHARED_MEMORY)
    with _pinned(scratch) as pinned:  # an overlay will hide the scratch folder's own path
        for number, folder in enumerate(planned):
            with contextlib.suppress(OSError):  # it stays read-only
                _overlay(folder, f"{pinned}/{MIRROR}{folder}", f"{pinned}/work/{number}")
                covered.append(folder)
        if has_shared_memory:
            _cover_shared_memory(pinned + "/memory")
        call("mount", pinned, scratch, None, _BIND, None)
    # A socket cannot be reached through an overlay, so each real one is mounted on top.
    for path, descriptor in sockets.items():
        with contextlib.suppress(OSError):
            call("mount", f"/proc/self/fd/{descriptor}", path, None, _BIND, None)
        os.close(descriptor)
    for path in [*folders, *map(os.path.dirname, replacements)]:
        if not any((path + "/").startswith(folder + "/") for folder in covered):
            raise Unavailable(f"{path} has a mount below it, or its file system allows no overlay")
    os.chdir(here)
    return [*covered, SHARED_MEMORY] if has_shared_memory else covered


def _mounts() -> Dict[str, bool]:
    """Each mount point, and whether it is automounted. Listing such a folder would mount it."""
    mounts = {}
    with open("/proc/self/mounts", "rb") as table:
        for line in table:
            _, point, kind = line.split(b" ")[:3]
            point = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code.group(1), 8)]), point)
            mounts[os.fsdecode(point)] = kind == b"autofs"
    return mounts


def _coverable(folder: str, mounts: Mapping[str, bool]) -> Iterator[str]:
    """The largest folders that have no mount below them."""
    prefix = folder.rstrip("/") + "/"
    below = {point: lazy for point, lazy in mounts.items() if point.startswith(prefix)}
    if folder in _NEVER_COVERED:
        return
    names = {point[len(prefix) :].partition("/")[0] for point in below}
    if not mounts.get(folder):
        if not below:
            yield folder
            return
        with contextlib.suppress(OSError):
            names.update(os.listdir(folder))
    for path in sorted(prefix + name for name in names if name):
        if path in below or (os.path.isdir(path) and not os.path.islink(path)):
            yield from _coverable(path, below)


def _open_sockets() -> Dict[str, int]:
    sockets = {}
    with contextlib.suppress(OSError), open("/proc/net/unix", "rb") as table:
        for path in {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in table}:
            with contextlib.suppress(OSError):
                if path.startswith("/") and stat.S_ISSOCK(os.stat(path).st_mode):
                    sockets[path] = os.open(path, os.O_PATH)
    return sockets


def _fill_upper_layer(upper: str, replacements: Replacements, folders: Sequence[str]) -> None:
    """Add the replaced files, and the folders, which overlayfs cannot copy from another owner."""
    for folder in [*folders, *map(os.path.dirname, replacements)]:
        _mirror_folder(upper, folder)
    for path, content in replacements.items():
        if content is None:
            os.mknod(upper + path, stat.S_IFCHR, os.makedev(0, 0))  # a whiteout
        else:
            shutil.copyfile(content, upper + path)
            backdate(upper + path)
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, upper + path)
        _void_bytecode(upper, path)


def _mirror_folder(upper: str, folder: str) -> None:
    if not os.path.isdir(upper + folder):
        if folder != "/":
            _mirror_folder(upper, os.path.dirname(folder))
        os.mkdir(upper + folder)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(upper + folder, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IRWXU)


def _void_bytecode(upper: str, source: str) -> None:
    """Cover the cached bytecode of a replaced source file with empty files."""
    folder, name = os.path.split(source)
    cache = os.path.join(folder, "__pycache__")
    if name.endswith(".py") and os.path.isdir(cache):
        _mirror_folder(upper, cache)
        for compiled in os.listdir(cache):
            if compiled.startswith(name[: -len("py")]):
                open(os.path.join(upper + cache, compiled), "wb").close()


def _set_read_only(path: str, is_read_only: bool, flags: int = 0) -> None:
    to_set, to_clear = (_READ_ONLY, 0) if is_read_only else (0, _READ_ONLY)
    change = struct.pack("=4Q", to_set, to_clear, 0, 0)
    call("syscall", _MOUNT_SETATTR, _AT_FDCWD, path, flags, change, len(change))


@contextlib.contextmanager
def _pinned(folder: str) -> Iterator[str]:
    """A /proc path to the folder. It still works after a mount over it, and needs no escaping."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _overlay(folder: str, upper: str, work: str) -> None:
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    for place in (upper, work):
        os.makedirs(place, exist_ok=True)
    os.chmod(upper, mode | stat.S_IRWXU)
    with _pinned(folder) as lower, _pinned(upper) as upper, _pinned(work) as work:
        # `volatile` skips the sync of the whole scratch disk that would end each launch.
        options = f"lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile"
        call("mount", "overlay", folder, "overlay", 0, options)


def _cover_shared_memory(place: str) -> None:
    """Overlay /dev/shm with a tmpfs as large as its free space, which ends with the program."""
    limit = os.statvfs(SHARED_MEMORY)
    os.mkdir(place)
    size = max(1, limit.f_bavail * limit.f_frsize) if limit.f_blocks else 0  # 0 is no limit
    call("mount", "tmpfs", place, "tmpfs", 0, f"size={size}")
    _overlay(SHARED_MEMORY, place + "/upper", place + "/work")
