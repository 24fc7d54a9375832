"""Makes libraries that open files in native code use the Python view, by translating paths."""

import ctypes
import functools
import os
import sys
from typing import Any, Callable, Dict, Sequence, Tuple

from ..patching import Function, ImportWatcher, wrap
from .copies import lmdb_data_file, wrap_lmdb, wrap_sqlite
from .notices import Refused
from .view import NOWHERE, View, real

Translate = Callable[[str], str]

_MXNET_SAVERS = {
    "MXNDArraySave": 0,
    "MXNDArrayLegacySave": 0,
    "MXRecordIOWriterCreate": 0,
    "MXSymbolSaveToFile": 1,
}
_MXNET_LOADERS = ("MXNDArrayLoad", "MXRecordIOReaderCreate", "MXSymbolCreateFromFile")


class NativeLibraries:
    def __init__(self, view: View) -> None:
        self._view = view
        self._profiler_is_configured = False

    def watch(self, imports: ImportWatcher) -> None:
        imports.after("mxnet", self._protect_mxnet)
        imports.after("numpy", self._protect_numpy)
        imports.after("cv2", self._protect_opencv)
        imports.after("h5py", self._protect_hdf5)
        imports.after("sqlite3.dbapi2", self._protect_sqlite)
        imports.after("lmdb", self._protect_lmdb)

    def _reading(self, path: str) -> str:
        """The path on disk to read, or one that does not exist, for the library to report."""
        try:
            entry = self._view.find(path)
            # Kept as it is where possible: MXNet reads "#", "?" and ";" in a path as syntax.
            return path if entry.is_really_at(path) else self._view.to_enter(entry)
        except OSError:
            return NOWHERE + path if real.access(path, os.F_OK) else path

    def _writing(self, path: str, keep_content: bool = False) -> str:
        """The path on disk to write, or one that cannot be created, for the library to report."""
        if "://" in path:
            raise Refused(f"the program saves to {path}, which is not a local file.")
        try:
            return self._view.to_write(self._view.find(path), keep_content)
        except Refused:
            raise
        except OSError:
            return NOWHERE + path

    def _protect_mxnet(self, mx: Any) -> None:
        """Every saver and loader of every MXNet version ends in one of a few C functions."""
        library = mx.base._LIB
        for name, position in _MXNET_SAVERS.items():
            saver = functools.partial(_with_c_path, self._writing, position)
            wrap(library, name, saver, optional=name == "MXNDArrayLegacySave")
        for name in _MXNET_LOADERS:
            wrap(library, name, functools.partial(_with_c_path, self._reading, 0))
        for name in ("MXDataIterCreateIter", "MXDatasetCreateDataset"):
            wrap(library, name, self._create_reader, optional=name.startswith("MXDataset"))
        for module in (mx.image, mx.image.image):
            wrap(module, "imread", functools.partial(_with_path, self._reading), optional=True)

        def use_profiler(original: Function, *args: Any) -> Any:
            if not self._profiler_is_configured:  # or it would write to ./profile.json
                mx.profiler.set_config(profile_symbolic=True, profile_api=True, profile_memory=True)
            return original(*args)

        for scope, optional in (("", False), ("Process", True)):
            wrap(library, f"MXSet{scope}ProfilerConfig", self._configure_profiler, optional)
            wrap(library, f"MXSet{scope}ProfilerState", use_profiler, optional)
            wrap(library, f"MXDump{scope}Profile", use_profiler, optional)
        if os.environ.get("MXNET_PROFILER_AUTOSTART", "0") != "0":
            mx.profiler.set_state("run")

    def _create_reader(
        self, original: Function, creator: Any, count: Any, keys: Any, values: Any, *rest: Any
    ) -> Any:
        settings = _settings(keys, values)
        for key, value in settings.items():
            is_path = key in ("image", "label") or key.startswith("path_")
            if is_path or key.endswith(("_csv", "_libsvm", "_file", "_img")):
                settings[key] = self._reading(value)
            if value.endswith("/"):
                settings[key] = os.path.join(settings[key], "")
        if settings.get("mean_img") and not os.path.exists(settings["mean_img"]):
            wanted = _settings(keys, values)["mean_img"]
            settings["mean_img"] = self._writing(wanted)  # the iterator computes and saves it
        return original(creator, count, keys, _c_strings(list(settings.values())), *rest)

    def _configure_profiler(
        self, original: Function, count: Any, keys: Any, values: Any, *rest: Any
    ) -> Any:
        settings = _settings(keys, values)
        settings["filename"] = self._writing(settings.get("filename", "profile.json"))
        self._profiler_is_configured = True
        keys, values = _c_strings(list(settings)), _c_strings(list(settings.values()))
        return original(len(settings), keys, values, *rest)

    def _protect_numpy(self, numpy: Any) -> None:
        # If NumPy was imported first, savetxt and loadtxt hold on to the real `open`.
        sys.modules["numpy.lib._datasource"]._file_openers._file_openers[None] = open

    def _protect_opencv(self, cv2: Any) -> None:
        for name in ("imwrite", "imwritemulti"):
            wrap(cv2, name, functools.partial(_with_path, self._writing), optional=True)
        for name in ("imread", "imreadmulti"):
            wrap(cv2, name, functools.partial(_with_path, self._reading), optional=True)

        def open_video(original: Function, video: Any, *args: Any, **kwargs: Any) -> Any:
            return _with_path(self._writing, functools.partial(original, video), *args, **kwargs)

        if isinstance(getattr(cv2, "VideoWriter", None), type):
            cv2.VideoWriter = type("VideoWriter", (cv2.VideoWriter,), {})
            for name in ("__init__", "open"):
                wrap(cv2.VideoWriter, name, open_video)
        else:  # older releases have a factory function
            wrap(cv2, "VideoWriter", functools.partial(_with_path, self._writing), optional=True)

    def _protect_hdf5(self, h5py: Any) -> None:
        default = "r" if h5py.version.version_tuple[0] >= 3 else "a"

        def start(
            original: Function, file: Any, name: Any, mode: Any = None, *args: Any, **kwargs: Any
        ) -> None:
            if isinstance(name, (str, bytes, os.PathLike)):
                name, mode = os.fsdecode(name), mode or default
                name = self._reading(name) if mode == "r" else self._writing(name, mode != "w")
            original(file, name, mode, *args, **kwargs)

        wrap(h5py.File, "__init__", start)

    def _protect_sqlite(self, dbapi: Any) -> None:
        def locate(path: str, query: str) -> Tuple[str, str]:
            if "immutable=1" in query:
                return self._reading(path), query
            for journal in (path + "-wal", path + "-journal"):
                self._writing(journal, keep_content=True)
            return self._writing(path, keep_content=True), query

        wrap_sqlite(dbapi, locate)

    def _protect_lmdb(self, lmdb: Any) -> None:
        def locate(options: Dict[str, Any]) -> None:
            path, is_folder = options["path"], options.get("subdir", True)
            data = lmdb_data_file(options)
            if options.get("readonly"):
                place, options["lock"] = self._reading(data), False
            else:
                if is_folder and options.get("create", True) and not os.path.isdir(path):
                    os.mkdir(path)
                place = self._writing(data, keep_content=True)
            options["path"] = (os.path.dirname(place) or ".") if is_folder else place

        wrap_lmdb(lmdb, locate)


def _with_path(translate: Translate, original: Function, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], (str, os.PathLike)):
        args = (translate(os.fsdecode(args[0])), *args[1:])
    elif "filename" in kwargs:
        kwargs["filename"] = translate(os.fsdecode(kwargs["filename"]))
    return original(*args, **kwargs)


def _with_c_path(translate: Translate, position: int, original: Function, *args: Any) -> Any:
    path = os.fsdecode(args[position].value)
    if path.startswith("file://"):
        path = path[len("file://") :]
    place = ctypes.c_char_p(os.fsencode(translate(path)))
    return original(*args[:position], place, *args[position + 1 :])


def _settings(keys: Sequence[bytes], values: Sequence[bytes]) -> Dict[str, str]:
    return {os.fsdecode(key): os.fsdecode(value) for key, value in zip(keys, values)}


def _c_strings(texts: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))
