"""Imports MXNet under a NumPy or a Python that is newer than it."""

import importlib
import importlib.util
import re
import sys
from types import ModuleType
from typing import Any, Callable, List

_REMOVED_VALUES = {
    "bool": bool,
    "int": int,
    "float": float,
    "complex": complex,
    "object": object,
    "str": str,
    "PZERO": 0.0,
    "NZERO": -0.0,
    "NINF": float("-inf"),
}
_RENAMED = {
    "PINF": "inf",
    "Inf": "inf",
    "Infinity": "inf",
    "infty": "inf",
    "NAN": "nan",
    "NaN": "nan",
    "float_": "float64",
    "alltrue": "all",
    "sometrue": "any",
    "product": "prod",
    "cumproduct": "cumprod",
    "round_": "round",
    "trapz": "trapezoid",
    "row_stack": "vstack",
}
# MXNet looks these up at import, to offer them in mx.np.
_REMOVED_FUNCTIONS = ("in1d", "msort", "mirr", "npv", "pmt", "ppmt", "pv", "rate")


def prepare() -> None:
    """Restore the names that MXNet needs and that NumPy or Python has removed."""
    if importlib.util.find_spec("numpy") is not None:  # otherwise, let importing MXNet fail
        _restore_numpy_names(importlib.import_module("numpy"))
    if sys.version_info >= (3, 12) and importlib.util.find_spec("distutils") is None:
        _provide_distutils()


def _restore_numpy_names(numpy: Any) -> None:
    present = vars(numpy)  # not getattr, which warns about these very names
    for name, value in _REMOVED_VALUES.items():
        present.setdefault(name, value)
    for old, new in _RENAMED.items():
        if old not in present and new in present:
            present[old] = present[new]
    for name in _REMOVED_FUNCTIONS:
        present.setdefault(name, _removed_function(name, numpy.__version__))


def _removed_function(name: str, version: str) -> Callable[..., None]:
    def removed(*args: Any, **kwargs: Any) -> None:
        raise AttributeError(f"NumPy {version} has no function {name!r}")

    removed.__name__ = name
    removed.__doc__ = f"Removed from NumPy before {version}."
    return removed


class _Version(List[int]):
    """Stands for LooseVersion and StrictVersion, which MXNet only compares."""

    def __init__(self, text: str) -> None:
        super().__init__(int(number) for number in re.findall(r"\d+", text))


def _provide_distutils() -> None:
    package, version = ModuleType("distutils"), ModuleType("distutils.version")
    vars(version).update(LooseVersion=_Version, StrictVersion=_Version)
    vars(package).update(version=version, __path__=[])
    sys.modules.update({"distutils": package, "distutils.version": version})
