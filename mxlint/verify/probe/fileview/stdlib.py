"""Python's own file functions and its import system, working on the view."""

import errno
import functools
import importlib.machinery
import io
import os
import stat
import sys
from typing import Any, Dict, Iterator, List, Optional

from ..patching import Function, replace_everywhere, wrap
from .view import Entry, View, failure, real

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_TRUNC | os.O_APPEND
_F_GETPATH = 50  # macOS


def protect_stdlib(view: View) -> None:
    calls = _Calls(view)
    by_name: Dict[str, Function] = {"lstat": functools.partial(calls.stat, follow_symlinks=False)}
    for name in ("open", "stat", "access", "readlink", "listdir", "scandir", "chdir", "truncate"):
        by_name[name] = getattr(calls, name)
    by_name.update(link=calls.link, symlink=calls.symlink, rmdir=calls.rmdir)
    by_name.update(remove=calls.unlink, unlink=calls.unlink)
    by_name.update(rename=calls.rename, replace=calls.rename)
    for template, names in (
        (calls.create, "mkdir mkfifo mknod"),
        (calls.inspect, "statvfs pathconf getxattr listxattr"),
        (calls.change_metadata, "chmod fchmod chown fchown utime chflags setxattr removexattr"),
        (calls.change_link_metadata, "lchmod lchown lchflags"),
    ):
        for name in vars(real).keys() & names.split():
            by_name[name] = functools.partial(template, getattr(real, name))
    replacements = {
        getattr(real, name): _naming_the_programs_path(function)
        for name, function in by_name.items()
    }
    replacements[real.getcwd] = lambda: view.as_seen(real.getcwd())
    replacements[real.getcwdb] = lambda: os.fsencode(os.getcwd())
    replacements[real.open_file] = _open_file
    if hasattr(io, "open_code"):
        replacements[io.open_code] = lambda path: _open_file(path, "rb")
    replace_everywhere(replacements)
    io.FileIO = _FileIO  # type: ignore[misc]
    _protect_imports(view)


def _naming_the_programs_path(function: Function) -> Function:
    """Wrap `function` so that its errors name the program's path, not one in the scratch folder."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            if error.filename is not None and args and isinstance(args[0], (str, os.PathLike)):
                error.filename = os.fspath(args[0])
            raise

    return call


def _opener(path: Any, flags: int) -> int:
    return os.open(path, flags, 0o666)


def _open_file(file: Any, *args: Any, **kwargs: Any) -> Any:
    """The built-in `open`, with an opener that reaches the view through the patched `os.open`.

    Using an opener, not another path, lets the file object keep the name that the program gave it.
    """
    # `opener` is the 7th parameter after `file`, so 7 `args` mean that the caller passed it.
    if len(args) < 7 and kwargs.get("opener") is None:
        kwargs["opener"] = _opener
    return real.open_file(file, *args, **kwargs)


class _StandsForFileIO(type(io.FileIO)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return type.__instancecheck__(cls.__base__ if cls is _FileIO else cls, instance)


class _FileIO(io.FileIO, metaclass=_StandsForFileIO):
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None):
        super().__init__(file, mode, closefd, opener or _opener)


def _protect_imports(view: View) -> None:
    def get_data(original: Function, loader: Any, path: str) -> Any:
        return original(loader, view.find(os.fspath(path)).on_disk)

    def get_code(original: Function, loader: Any, name: str) -> Any:
        path = loader.get_filename(name)
        if view.find(os.fspath(path)).is_untouched:
            return original(loader, name)
        return loader.source_to_code(loader.get_data(path), path)  # any .pyc is of other source

    wrap(importlib.machinery.SourceFileLoader, "get_data", get_data)
    wrap(importlib.machinery.SourceFileLoader, "get_code", get_code)
    importlib.invalidate_caches()


class _Calls:
    """The functions of `os`, under their own names and with their own parameters."""

    def __init__(self, view: View) -> None:
        self._view = view

    def _find(self, path: Any, dir_fd: Optional[int] = None, follow: bool = True) -> Entry:
        name = self._name_of(path) if isinstance(path, int) else os.fsdecode(path)
        if dir_fd is not None:
            name = os.path.join(self._name_of(dir_fd), name)
        return self._view.find(name, follow)

    def _existing(self, path: Any, dir_fd: Optional[int] = None, follow: bool = True) -> Entry:
        entry = self._find(path, dir_fd, follow)
        if not entry.mode:
            raise failure(errno.ENOENT, entry.path)
        return entry

    def _name_of(self, descriptor: int) -> str:
        return self._view.as_seen(_descriptor_path(descriptor))

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> Any:
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        entry = self._find(path, dir_fd, follow=not (exclusive or flags & os.O_NOFOLLOW))
        if exclusive or (flags & os.O_CREAT and not entry.mode):
            place = self._view.to_create(entry)
        elif flags & _WRITE_FLAGS and entry.mode:
            place = self._view.to_write(entry, keep_content=not flags & os.O_TRUNC)
        else:
            place = self._view.to_read(entry)
        return real.open(place, flags, mode)

    def stat(self, path: Any, *, dir_fd: Any = None, follow_symlinks: bool = True) -> Any:
        if isinstance(path, int):
            return real.stat(path)
        place = self._view.to_read(self._find(path, dir_fd, follow_symlinks))
        return real.stat(place, follow_symlinks=follow_symlinks)

    def access(self, path: Any, mode: int, *, dir_fd: Any = None, **options: Any) -> Any:
        try:
            entry = self._find(path, dir_fd, options.get("follow_symlinks", True))
            return real.access(entry.on_disk, mode, **options)
        except OSError:
            return False

    def inspect(self, original: Function, path: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(path, int):
            path = self._view.to_enter(self._find(path, None, options.get("follow_symlinks", True)))
        return original(path, *args, **options)

    def readlink(self, path: Any, *, dir_fd: Any = None) -> Any:
        return _spelled_like(path, real.readlink(self._find(path, dir_fd, follow=False).on_disk))

    def listdir(self, path: Any = None) -> List[Any]:
        names = self._view.names(self._find("." if path is None else path))
        return list(map(os.fsencode, names)) if _is_bytes(path) else names

    def scandir(self, path: Any = None) -> Any:
        path = "." if path is None else path
        folder = self._find(path)
        if folder.is_untouched and folder.is_really_at(path):
            return real.scandir(path)
        return _Listing(_Listed(path, folder, name) for name in self._view.names(folder))

    def chdir(self, path: Any) -> None:
        real.chdir(self._view.to_enter(self._find(path)))

    def truncate(self, path: Any, length: int) -> None:
        if isinstance(path, int):
            real.truncate(path, length)
            return
        # By descriptor, since truncating by name is forbidden under an early Landlock.
        place = self._view.to_write(self._existing(path), keep_content=length > 0)
        with real.open_file(real.open(place, os.O_WRONLY), "wb") as file:
            file.truncate(length)

    def change_metadata(self, original: Function, path: Any, *args: Any, **options: Any) -> None:
        if isinstance(path, int):
            on_disk = _descriptor_path(path)
            if on_disk.startswith(self._view.scratch + "/") or not on_disk.startswith("/"):
                original(path, *args, **options)
                return
            original = getattr(real, original.__name__.lstrip("f"))
        follow = options.get("follow_symlinks", True) and not options.pop("of_link", False)
        entry = self._existing(path, options.pop("dir_fd", None), follow)
        if not self._view.is_costly_to_copy(entry):
            place = self._view.to_write(entry)
            if place != entry.origin:
                original(place, *args, **options)

    def change_link_metadata(self, original: Function, path: Any, *args: Any) -> None:
        self.change_metadata(original, path, *args, of_link=True)

    def create(self, original: Function, path: Any, *args: Any, **options: Any) -> None:
        entry = self._find(path, options.pop("dir_fd", None), follow=False)
        original(self._view.to_create(entry), *args, **options)

    def symlink(
        self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: Any = None
    ) -> None:
        real.symlink(src, self._view.to_create(self._find(dst, dir_fd, follow=False)))

    def link(self, src: Any, dst: Any, **options: Any) -> None:
        old = self._find(src, options.get("src_dir_fd"), options.get("follow_symlinks", True))
        self._view.link(old, self._find(dst, options.get("dst_dir_fd"), follow=False))

    def rename(self, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
        self._view.rename(self._find(src, src_dir_fd, False), self._find(dst, dst_dir_fd, False))

    def unlink(self, path: Any, *, dir_fd: Any = None) -> None:
        entry = self._find(path, dir_fd, follow=False)
        if entry.is_folder:
            raise failure(errno.EISDIR, entry.path)
        self._view.remove(entry)

    def rmdir(self, path: Any, *, dir_fd: Any = None) -> None:
        entry = self._existing(path, dir_fd, follow=False)
        if not entry.is_folder:
            raise failure(errno.ENOTDIR, entry.path)
        self._view.remove(entry)


def _descriptor_path(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, _F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return str(real.readlink(f"/proc/self/fd/{descriptor}"))


def _is_bytes(path: Any) -> bool:
    return not (path is None or isinstance(path, int)) and isinstance(os.fspath(path), bytes)


def _spelled_like(path: Any, name: str) -> Any:
    return os.fsencode(name) if _is_bytes(path) else name


class _Listed:
    """An `os.DirEntry` of a changed folder."""

    def __init__(self, asked: Any, folder: Entry, name: str) -> None:
        self.name = _spelled_like(asked, name)
        self.path = name if isinstance(asked, int) else os.path.join(asked, self.name)
        self._absolute = os.path.join(folder.path, name)

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._kind(follow_symlinks) == stat.S_IFDIR

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._kind(follow_symlinks) == stat.S_IFREG

    def is_symlink(self) -> bool:
        return self._kind(False) == stat.S_IFLNK

    def is_junction(self) -> bool:
        return False

    def _kind(self, follow_symlinks: bool) -> int:
        try:
            return stat.S_IFMT(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except FileNotFoundError:
            return 0


class _Listing(Iterator[_Listed]):
    """What `os.scandir` returns for a changed folder."""

    def __init__(self, entries: Iterator[_Listed]) -> None:
        self._entries = entries

    def __next__(self) -> _Listed:
        return next(self._entries)

    def __enter__(self) -> "_Listing":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
