"""Every public name, method and keyword that this version of MXNet has."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import mxnet as mx
from harness import Facts, Probe

_DEEPEST = 6


def _keywords(name: str, function: Any) -> Iterator[str]:
    """A class's keywords include those that it passes on to its bases."""
    is_class = inspect.isclass(function)
    inits = (
        [vars(each).get("__init__") for each in function.__mro__[:-1]] if is_class else [function]
    )
    for each in filter(None, inits):
        try:
            found = inspect.signature(each).parameters.values()
        except (TypeError, ValueError):
            return
        yield from (f"{name}({p.name})" for p in found if "VAR" not in p.kind.name)
        if not any(p.kind is p.VAR_KEYWORD for p in found):
            return
    if not is_class or not issubclass(function, mx.gluon.Block):
        yield f"{name}(**)"


def _walk(name: str, module: ModuleType, above: tuple[ModuleType, ...]) -> Iterator[str]:
    inner = [each.name for each in pkgutil.iter_modules(getattr(module, "__path__", []))]
    for member in sorted({*dir(module), *inner}):
        if member.startswith("_"):
            continue
        value = getattr(module, member, None)
        home = getattr(value, "__name__" if isinstance(value, ModuleType) else "__module__", None)
        # What a module merely imports from elsewhere says nothing of the version.
        is_foreign = member not in inner and not str(home).startswith("mxnet")
        yield (path := f"{name}.{member}")
        if is_foreign:
            yield f"{path}*"
        if isinstance(value, ModuleType):
            is_inside = value.__name__.startswith(f"{module.__name__}.")
            if is_inside and value not in above and path.count(".") < _DEEPEST:
                yield from _walk(path, value, (*above, module))
            else:
                yield f"{path}.*"
        elif callable(value):
            yield from _keywords(path, value)
        else:
            yield f"{path}.*"


def _names() -> Iterator[Facts]:
    importlib.import_module("mxnet.gluon.contrib")
    names = list(_walk("mxnet", mx, ()))
    net = mx.gluon.nn.Dense(1)
    owners = {
        "block": [mx.gluon.HybridBlock, mx.gluon.nn.HybridSequential, net],
        "parameter": [mx.gluon.Parameter, net.weight],
        "parameters": [type(net.collect_params())],
        "trainer": [mx.gluon.Trainer],
        "nd": [mx.nd.NDArray],
        "np": [mx.np.ndarray],
    }
    for kind, holders in owners.items():
        for holder in holders:
            for member in dir(holder):
                if not member.startswith("_"):
                    names.append(f"{kind}:{member}")
                    if inspect.isclass(holder) and callable(value := getattr(holder, member)):
                        names.extend(_keywords(f"{kind}:{member}", value))
    yield {"names": names}


def probes() -> dict[str, Probe]:
    return {"all": _names}
