"""Ways to put one function in another's place, now or when its module is imported."""

import functools
import os
import sys
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, Callable, Dict, List, Optional, Set

Function = Callable[..., Any]

# These modules also keep file functions in class attributes and in default arguments.
_DEEPLY_BOUND_MODULES = ("pathlib", "pathlib._abc", "pathlib._local", "glob", "tempfile")


class _StandIn:
    """Replaces a built-in function. A plain function would become a method when put in a class."""

    def __init__(self, original: Function, function: Function) -> None:
        functools.update_wrapper(self, original)
        self._function = function
        self._name = original.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._name


def replace_everywhere(replacements: Dict[Function, Function]) -> None:
    """Replace built-in functions, also where a module has already taken its own reference."""
    stand_ins = {id(old): _StandIn(old, new) for old, new in replacements.items()}
    for name, module in list(sys.modules.items()):
        if isinstance(module, ModuleType):
            _rebind(module, stand_ins, thorough=name in _DEEPLY_BOUND_MODULES)
    for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        supported.update([stand_ins[id(old)] for old in supported if id(old) in stand_ins])


def _rebind(owner: Any, stand_ins: Dict[int, _StandIn], thorough: bool) -> None:
    """Replace the functions in a module or class. `thorough` also looks inside its members."""
    for name, member in list(vars(owner).items()):
        value = member.__func__ if type(member) is staticmethod else member
        if id(value) in stand_ins:
            setattr(owner, name, stand_ins[id(value)])
        elif thorough and isinstance(value, type) and isinstance(owner, ModuleType):
            _rebind(value, stand_ins, thorough)
        elif thorough and isinstance(value, FunctionType):
            if value.__defaults__:
                value.__defaults__ = tuple(stand_ins.get(id(d), d) for d in value.__defaults__)
            for cell in value.__closure__ or ():  # pathlib's wrappers on Python 3.6
                if id(cell.cell_contents) in stand_ins and hasattr(value, "__wrapped__"):
                    setattr(owner, name, stand_ins[id(cell.cell_contents)])


class MissingHook(BaseException):
    """Not an Exception, so that a program's `try: import mxnet` does not hide it."""


def wrap(owner: Any, name: str, wrapper: Function, optional: bool = False) -> None:
    """Route `owner.name(...)` through `wrapper(original, ...)`.

    `optional` is for a target that only some versions have.
    """
    original = getattr(owner, name, None)
    if original is None:
        if optional:
            return
        label = getattr(owner, "__name__", owner)
        raise MissingHook(f"has a library version that mxlint cannot hook: {label} has no {name}")

    @functools.wraps(original, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(owner, name, staticmethod(wrapped) if name == "__new__" else wrapped)


def _family(base: Any) -> List[Any]:
    """The class and all its subclasses, each once."""
    classes = [base]
    for subclass in base.__subclasses__():
        classes += _family(subclass)
    return list(dict.fromkeys(classes))


def definers(base: Any, name: str) -> List[Any]:
    """The classes from `base` down that define this method. MXNet 2 copies it into its layers."""
    return [owner for owner in _family(base) if name in vars(owner)]


def for_each_class(base: Any, visit: Callable[[Any], None]) -> None:
    """Call `visit` on `base` and its subclasses, and later on each subclass that is defined."""
    earlier_hook = getattr(base.__init_subclass__, "__func__", lambda owner, **options: None)

    def on_subclass(owner: Any, **options: Any) -> None:
        earlier_hook(owner, **options)
        visit(owner)

    for owner in _family(base):
        visit(owner)
    hook: Function = on_subclass
    base.__init_subclass__ = classmethod(hook)


class ImportWatcher:
    """Calls back around the import of chosen modules, without importing them itself."""

    def __init__(self) -> None:
        self.before: Dict[str, Callable[[], None]] = {}
        self._after: Dict[str, List[Callable[[Any], None]]] = {}
        self._loading: Set[str] = set()
        sys.meta_path.insert(0, self)

    def after(self, name: str, callback: Callable[[Any], None]) -> None:
        self._after.setdefault(name, []).append(callback)
        if name in sys.modules:
            callback(sys.modules[name])

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if (name not in self._after and name not in self.before) or name in self._loading:
            return None
        finders: List[Any] = [finder for finder in sys.meta_path if finder is not self]
        for finder in finders:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                wrap(spec.loader, "exec_module", functools.partial(self._load, name), True)
                return spec  # type: ignore[no-any-return]
        return None

    def _load(self, name: str, execute: Function, module: ModuleType) -> None:
        if module.__name__ != name or name in self._loading:  # a loader may serve many modules
            execute(module)
            return
        self._loading.add(name)  # OpenCV imports itself again while it loads
        try:
            if name in self.before:
                self.before[name]()
            execute(module)
        finally:
            self._loading.discard(name)
        for callback in self._after.get(name, ()):
            callback(sys.modules.get(name, module))
