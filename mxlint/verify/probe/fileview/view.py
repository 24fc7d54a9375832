"""The Python view: which file on disk stands behind each path that the program names.

Changes live in a mirror tree under the scratch folder, and nowhere in memory, so that all of the
program's processes share them. Beside plain files, the mirror holds three marks, each a symlink:
a name that is GONE, a name MOVED here from a real path, and in a folder the ORIGIN, the real
folder whose other entries show through. Deleting or renaming therefore copies nothing.
"""

import contextlib
import errno
import io
import mmap
import os
import shutil
import stat
from types import SimpleNamespace
from typing import Any, Dict, List, NamedTuple, Optional

from .copies import CopyLimit, refuse_if_huge

# No file can lie under /dev/null, so native code that follows a mark fails and creates nothing.
NOWHERE = "/dev/null/"
GONE = NOWHERE + "gone"
MOVED = NOWHERE + "moved"
ORIGIN = ".mxlint-origin"
DRAFT = ".mxlint-draft-"
MIRROR = "files"
_KERNEL_PATHS = ("/proc/", "/dev/fd/")
_MAX_LINKS = 40

# Taken at import, before anything is replaced.
real = SimpleNamespace(**vars(os), open_file=io.open)


def failure(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


class Entry(NamedTuple):
    path: str  # as the program sees it: absolute, links resolved
    own: Optional[str] = None  # in the scratch folder, where it may be changed
    origin: Optional[str] = None  # the user's file or folder, only ever read
    mode: int = 0  # 0 when nothing is there

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_untouched(self) -> bool:
        return self.own is None and self.origin == self.path

    @property
    def on_disk(self) -> str:
        place = self.own or self.origin
        if place is None:
            raise failure(errno.ENOENT, self.path)
        return place

    @property
    def bytes_to_copy(self) -> int:
        is_users_file = self.own is None and stat.S_ISREG(self.mode)
        return int(real.stat(self.origin).st_size) if is_users_file else 0

    def is_really_at(self, path: Any) -> bool:
        """Whether `path`, on the real disk and not in the view, is this entry's `origin`."""
        try:
            return self.origin is not None and os.path.samestat(
                real.stat(path), real.stat(self.origin)
            )
        except OSError:
            return False


class View:
    def __init__(self, scratch: str) -> None:
        self.scratch = scratch
        self._mirror = os.path.join(scratch, MIRROR)
        self._root = Entry("/", self._mirror, "/", stat.S_IFDIR)
        with contextlib.suppress(FileExistsError):
            real.mkdir(self._mirror)
        # Resolved folders are remembered until any process changes this shared stamp.
        descriptor = real.open(os.path.join(scratch, "stamp"), os.O_RDWR | os.O_CREAT, 0o600)
        os.ftruncate(descriptor, 8)
        self._stamp = mmap.mmap(descriptor, 8)
        os.close(descriptor)
        self._folders: Dict[bytes, Dict[str, Entry]] = {}
        self._limit = CopyLimit()

    def is_costly_to_copy(self, entry: Entry) -> bool:
        """Whether copying this file would exceed the limit, so that callers should avoid a copy."""
        return not self._limit.admits(entry.path, entry.bytes_to_copy)

    def bytes_to_copy(self, path: str) -> int:
        return self.find(path).bytes_to_copy

    def as_seen(self, on_disk: str) -> str:
        """The program's name for a path that the kernel reported."""
        if (on_disk + "/").startswith(self._mirror + "/"):
            return on_disk[len(self._mirror) :] or "/"
        return on_disk

    def find(self, path: str, follow: bool = True, links: int = 0) -> Entry:
        """Resolve a path. Its last part may be absent; a missing folder above it is an error."""
        if not path:
            raise failure(errno.ENOENT, path)
        if path[0] != "/":
            path = os.path.join(self.as_seen(real.getcwd()), path)
        if path.startswith(_KERNEL_PATHS):
            return Entry(path, path, None, _mode(path))
        head, name = os.path.split(path)
        if not name:
            entry = self.find(head, True, links) if head.strip("/") else self._root
            if entry.mode and not entry.is_folder:
                raise failure(errno.ENOTDIR, path)
            return entry
        folder = self._folder(head, links)
        if name == ".":
            return folder
        if name == "..":
            return self._folder(os.path.dirname(folder.path), links)
        entry = self._child(folder, name)
        if not (follow and stat.S_ISLNK(entry.mode)):
            return entry
        if links > _MAX_LINKS:
            raise failure(errno.ELOOP, path)
        return self.find(os.path.join(folder.path, real.readlink(entry.on_disk)), True, links + 1)

    def names(self, folder: Entry) -> List[str]:
        if not (folder.own and folder.is_folder):
            return list(real.listdir(folder.on_disk))
        present = dict.fromkeys(real.listdir(folder.origin) if folder.origin else [], True)
        for name in real.listdir(folder.own):
            is_bookkeeping = name.startswith((ORIGIN, DRAFT))
            present[name] = not is_bookkeeping and link_target(f"{folder.own}/{name}") != GONE
        return [name for name in present if present[name]]

    def to_read(self, entry: Entry) -> str:
        """The path on disk at which to open or stat an entry."""
        if entry.is_folder and not entry.is_untouched:
            # The kernel's name for an open folder must lead back to the program's name for it.
            return self._own_folder(entry)
        return entry.on_disk

    def to_enter(self, entry: Entry) -> str:
        """The path for `chdir` or native code: the user's own if it exists, else as `to_read`."""
        return entry.path if entry.origin == entry.path else self.to_read(entry)

    def to_write(self, entry: Entry, keep_content: bool = True) -> str:
        """The path on disk at which to change or make an entry. A user's file is copied first."""
        if entry.own:
            return entry.own
        if not entry.mode:
            return self.to_create(entry)
        if entry.is_folder:
            return self._own_folder(entry)
        if not (stat.S_ISLNK(entry.mode) or stat.S_ISREG(entry.mode)):
            return entry.on_disk  # a device or a pipe holds nothing to lose
        if keep_content:
            refuse_if_huge(entry.path, entry.bytes_to_copy)
        slot = self._slot(entry)
        draft = _draft_of(slot, entry.on_disk, keep_content)
        try:
            real.link(draft, slot, follow_symlinks=False)
        except OSError:
            if stat.S_ISREG(_mode(slot)):
                real.unlink(draft)  # another worker was first, and may have written already
            else:
                real.replace(draft, slot)
        else:
            real.unlink(draft)
        return slot

    def to_create(self, entry: Entry) -> str:
        if entry.mode:
            raise failure(errno.EEXIST, entry.path)
        slot = self._slot(entry)
        if link_target(slot) == GONE:
            with contextlib.suppress(FileNotFoundError):
                real.unlink(slot)
        return slot

    def remove(self, entry: Entry) -> None:
        if not entry.mode:
            raise failure(errno.ENOENT, entry.path)
        if entry.is_folder and self.names(entry):
            raise failure(errno.ENOTEMPTY, entry.path)
        slot = self._slot(entry)
        if entry.own and entry.is_folder:
            for mark in real.listdir(slot):
                real.unlink(os.path.join(slot, mark))
            real.rmdir(slot)
        elif _mode(slot):
            real.unlink(slot)
        self._hide_original(entry)

    def rename(self, old: Entry, new: Entry) -> None:
        if not old.mode:
            raise failure(errno.ENOENT, old.path)
        if old.path == new.path:
            return
        if new.path.startswith(old.path + "/"):
            raise failure(errno.EINVAL, old.path)
        if new.mode and new.is_folder != old.is_folder:
            raise failure(errno.EISDIR if new.is_folder else errno.ENOTDIR, new.path)
        if old.is_folder:
            if new.mode:
                self.remove(new)
            self.to_create(Entry(new.path))
        source = self._slot(old)
        if not _mode(source):
            real.symlink(MOVED + old.on_disk, source)
        _move(source, self._slot(new))
        self._hide_original(old)

    def link(self, old: Entry, new: Entry) -> None:
        if old.is_folder:
            raise failure(errno.EPERM, old.path)
        if self.is_costly_to_copy(old):
            real.symlink(MOVED + old.on_disk, self.to_create(new))
        elif old.mode:
            source, target = self.to_write(old), self.to_create(new)
            try:
                real.link(source, target, follow_symlinks=False)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                real.replace(_draft_of(target, source), target)
        else:
            raise failure(errno.ENOENT, old.path)

    def _folder(self, path: str, links: int = 0) -> Entry:
        """The folder at `path`, which must exist. Cached until any process changes a folder."""
        stamp = self._stamp[:]
        known = self._folders.get(stamp)
        if known is None:
            known = {}
            self._folders = {stamp: known}
        if path not in known:
            folder = self.find(path + "/", True, links)
            if not folder.mode:
                raise failure(errno.ENOENT, path)
            known[path] = folder
        return known[path]

    def _child(self, folder: Entry, name: str) -> Entry:
        """Look a name up: first in the mirror, and then in the real folder that shows through."""
        path = os.path.join(folder.path, name)
        if path == self._mirror:
            return self._root
        if path == self.scratch:
            return Entry(path, path, None, stat.S_IFDIR)
        origin = folder.origin and os.path.join(folder.origin, name)
        if folder.own:
            own = os.path.join(folder.own, name)
            mode = _mode(own)
            mark = link_target(own) if stat.S_ISLNK(mode) else ""
            if mark == GONE:
                return Entry(path)
            if mark.startswith(MOVED):
                origin = mark[len(MOVED) :]
            elif stat.S_ISDIR(mode):
                shown = link_target(os.path.join(own, ORIGIN))[len(MOVED) :]
                return Entry(path, own, shown or None, mode)
            elif mode:
                return Entry(path, own, None, mode)
        mode = _mode(origin) if origin else 0
        return Entry(path, None, origin, mode) if mode else Entry(path)

    def _slot(self, entry: Entry) -> str:
        """The entry's place in the mirror. The folders above it are created there if need be."""
        head, name = os.path.split(entry.path)
        return os.path.join(self._own_folder(self.find(head)), name)

    def _own_folder(self, folder: Entry) -> str:
        """The folder's place in the mirror, which is created on first use."""
        if folder.own:
            return folder.own
        origin = folder.on_disk
        slot = self._slot(folder)
        draft = _draft_name(slot)
        real.mkdir(draft)
        real.chmod(draft, stat.S_IMODE(folder.mode) | stat.S_IRWXU)
        real.symlink(MOVED + origin, os.path.join(draft, ORIGIN))
        try:
            if link_target(slot):
                real.unlink(slot)
            real.rename(draft, slot)
        except OSError:
            if not stat.S_ISDIR(_mode(slot)):  # else another worker was first
                raise
            real.unlink(os.path.join(draft, ORIGIN))
            real.rmdir(draft)
        self._forget_folders()
        return slot

    def _hide_original(self, entry: Entry) -> None:
        """Mark the entry as gone, if a real file of that name would otherwise show through."""
        head, name = os.path.split(entry.path)
        shown = self.find(head).origin
        if shown and _mode(os.path.join(shown, name)):
            real.symlink(GONE, self._slot(entry))
        self._forget_folders()

    def _forget_folders(self) -> None:
        self._stamp[:] = os.urandom(8)


def _draft_name(slot: str) -> str:
    """A fresh name at which to build something before it appears all at once."""
    return os.path.join(os.path.dirname(slot), DRAFT + os.urandom(8).hex())


def _draft_of(slot: str, source: str, keep_content: bool = True) -> str:
    """Copy a file or a link to a place beside `slot`."""
    draft, status = _draft_name(slot), real.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        real.symlink(real.readlink(source), draft)
        return draft
    with real.open_file(draft, "wb") as copy:
        if keep_content:
            with real.open_file(source, "rb") as original:
                shutil.copyfileobj(original, copy, 1 << 20)
    real.chmod(draft, stat.S_IMODE(status.st_mode))
    real.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
    return draft


def _move(source: str, target: str) -> None:
    """Rename, or copy and delete where Landlock's version 1 forbids a move between folders."""
    try:
        real.replace(source, target)
    except OSError as error:
        mode = _mode(source)
        if error.errno != errno.EXDEV or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            raise
        if stat.S_ISDIR(mode):
            real.mkdir(target)
            for name in real.listdir(source):
                _move(os.path.join(source, name), os.path.join(target, name))
            real.chmod(target, stat.S_IMODE(mode))
            real.rmdir(source)
        else:
            real.replace(_draft_of(target, source), target)
            real.unlink(source)


def _mode(path: str) -> int:
    try:
        return int(real.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return 0


def link_target(path: str) -> str:
    try:
        return str(real.readlink(path))
    except OSError:
        return ""
